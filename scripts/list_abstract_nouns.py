"""Writes the judges' list of abstract nouns from WordNet 3.0.

Usage: python scripts/list_abstract_nouns.py FOLDER, where FOLDER holds index.noun and data.noun.
Debian's wordnet-base puts them in /usr/share/wordnet.
"""

import sys
import textwrap
from pathlib import Path

TARGET = (
    Path(__file__).parents[1] / "services/vlmgauge_services/evaluator/judges/abstract_nouns.txt"
)
# WordNet's files of top nouns, animals, artifacts, bodies, foods, groups, places, natural objects,
# people, natural phenomena, plants, shapes and substances.
PHYSICAL = {3, 5, 6, 8, 13, 14, 15, 17, 18, 19, 20, 25, 27}
COMMON_SENSES = 3


def main(folder: Path) -> None:
    index, data = ((folder / f"{name}.noun").read_text().splitlines() for name in ("index", "data"))
    kinds = {line[:8]: int(line[9:11]) for line in data if not line.startswith(" ")}
    licence = [line.strip().partition(" ")[2] for line in index if line.startswith(" ")]
    abstract = []
    for noun, _, count, *rest in (line.split() for line in index if not line.startswith(" ")):
        senses = rest[-int(count) :][:COMMON_SENSES]
        if noun.isalpha() and PHYSICAL.isdisjoint(kinds[sense] for sense in senses):
            abstract.append(noun)
    header = [f"Written by scripts/{Path(__file__).name} from WordNet 3.0.", "", *licence]
    lines = [*(f"# {line}".rstrip() for line in header), *textwrap.wrap(" ".join(abstract), 100)]
    TARGET.write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
