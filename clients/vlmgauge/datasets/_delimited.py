"""CSV and TSV: finds the header and the separator, and splits the rows."""

import re
from collections.abc import Iterator
from itertools import islice

from vlmgauge.core.errors import DatasetError
from vlmgauge.datasets._checks import check_count
from vlmgauge.datasets._columns import Layout
from vlmgauge.datasets._paths import Folder
from vlmgauge.datasets._tables import (
    HEADER_SEARCH_ROWS,
    NotADatasetError,
    Reading,
    Row,
    Table,
    best_header,
    require_columns,
)
from vlmgauge.datasets._text import TextFile

_SEPARATORS = "\t,;|"
_MAX_COLUMNS = 16_384
_OPENING_QUOTE = re.compile(' *+"')

_Lines = Iterator[tuple[int, str]]


def read_delimited(file: TextFile, folder: Folder, reading: Reading) -> Table:
    head = file.head().split("\n")[:HEADER_SEARCH_ROWS]
    header = best_header(_header_candidates(head, file))
    if header is None:
        raise NotADatasetError(f"{file.name} has no header in its first {len(head)} lines.")
    above, choice = divmod(header[0], len(_SEPARATORS))
    layout, separator = header[1], _SEPARATORS[choice]
    require_columns(layout, file.name)
    if any(line.strip() for line in head[:above]):
        reading.note(f"The header of {file.name} is on line {above + 1}; nothing above it is read.")

    def records() -> Iterator[tuple[int, list[str]]]:
        every = split_records(islice(file.lines(), above, None), separator, file)
        next(every)
        return (record for record in every if any(map(str.strip, record[1])))

    if file.may_pass_item_limit(b"\n", b"\r"):
        count = sum(1 for _ in islice(records(), reading.limits.max_items + 1))
        check_count(count, reading.limits, file.name)
    rows = (_row(number, cells, layout) for number, cells in records())
    return Table(file.name, "TSV" if separator == "\t" else "CSV", rows, folder, typed=False)


def split_records(lines: _Lines, separator: str, file: TextFile) -> Iterator[tuple[int, list[str]]]:
    """Each record's first line number and its cells.

    The csv module will not do for cells that hold whole images: it spends four bytes on each
    character, and its limit on a cell's length can only be raised for the whole process.
    """
    for number, line in lines:
        if '"' in line:
            cells = _split_quoted(number, line, lines, separator, file)
        else:
            cells = line.split(separator, _MAX_COLUMNS)
            cells[-1] = cells[-1].removesuffix("\n")
        yield number, cells


def _split_quoted(
    number: int, line: str, more: _Lines, separator: str, file: TextFile
) -> list[str]:
    cells: list[str] = []
    start, size = 0, len(line)
    while len(cells) <= _MAX_COLUMNS:
        first_line, position, quoted = line, start, None
        if opening := _OPENING_QUOTE.match(line, start):
            position, parts = opening.end(), []
            while (closing := _closing_quote(line, position)) < 0:
                parts.append(line[position:])
                line, position = next(more, (0, ""))[1], 0
                if not line:
                    raise _bad_quotes(file, number, "is never closed")
                if (size := size + len(line) + 64) > file.reading.max_row_size:
                    raise _bad_quotes(file, number, "is not closed within the limit of a row")
            parts.append(line[position:closing])
            position, quoted = closing + 1, "".join(parts).replace('""', '"')
        end = line.find(separator, position)
        rest = line[position:].removesuffix("\n") if end < 0 else line[position:end]
        if quoted is None:
            cells.append(rest)
        elif not rest.strip():
            cells.append(quoted)
        elif line is first_line and separator not in quoted:
            # Hand-written text that merely starts with a quotation: "Stop" means what?
            cells.append(line[start:position] + rest)
        else:
            raise _bad_quotes(file, number, "closes in the middle of a cell")
        if end < 0:
            return cells
        start = end + 1
    raise DatasetError(f"{file.name}, line {number}: there are over {_MAX_COLUMNS:,} cells.")


def _closing_quote(line: str, position: int) -> int:
    while (position := line.find('"', position)) >= 0 and line.startswith('""', position):
        position += 2
    return position


def _bad_quotes(file: TextFile, number: int, how: str) -> DatasetError:
    return DatasetError(
        f"{file.name}, line {number}: a cell opens with a quotation mark that {how}, so the rows "
        'cannot be told apart. Put the whole cell in quotes, and double each " inside it.'
    )


def _header_candidates(head: list[str], file: TextFile) -> Iterator[tuple[int, Layout]]:
    """Every line under every separator, numbered so that both can be recovered."""
    for above, line in enumerate(head):
        for choice, separator in enumerate(_SEPARATORS if line.strip() else ""):
            lines = enumerate((f"{each}\n" for each in head[above:]), above + 1)
            try:
                _, names = next(split_records(lines, separator, file))
            except DatasetError:
                continue  # Not with this separator.
            while names and not names[-1].strip():
                names.pop()
            yield above * len(_SEPARATORS) + choice, file.reading.layout(names)


def _row(number: int, cells: list[str], layout: Layout) -> Row:
    fault = None
    if any(map(str.strip, cells[len(layout.names) :])):
        fault = (
            f"The row has {len(cells)} cells, but the header has {len(layout.names)}. "
            "A cell that holds the separator needs quotes."
        )
    return Row(f"line {number}", layout, cells, fault)
