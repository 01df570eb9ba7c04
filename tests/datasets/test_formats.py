"""The same real questions, written out in each format, give identical items."""

import base64
import dataclasses
import hashlib
import json
import shutil

import pytest

from tests.datasets import samples
from vlmgauge.datasets import Example, dataset_digest, load_dataset


@dataclasses.dataclass
class Question:
    id: str
    image: str
    question: str
    options: list
    answer: str
    data: bytes

    @property
    def index(self):
        return "ABCD".index(self.answer)

    @property
    def base64(self):
        return base64.b64encode(self.data).decode()

    @property
    def struct(self):
        return {"bytes": self.data, "path": "unused.jpg"}

    def columns(self, names="ABCD"):
        return dict(zip(names, self.options, strict=True))

    def row(self, id="id", **fields):
        return {id: self.id, "question": self.question, "answer": self.answer} | fields


def mmstar(q):
    options = ", ".join(f"{letter}: {text}" for letter, text in q.columns().items())
    return q.row("index", image=q.data, question=f"{q.question}\nOptions: {options}, E: nan")


def mmstar_choices(q):
    options = " ".join(f"({letter}) {text}" for letter, text in q.columns().items())
    return q.row("index", image=q.data, question=f"{q.question}\nChoices: {options}")


def aokvqa(q):
    row = q.row("question_id", image=q.struct, choices=q.options, correct_choice_idx=q.index)
    del row["answer"]
    return row


def json_array(path, rows):
    path.write_text(json.dumps(rows, indent=2))
    return path


def shards(path, rows):
    for number, part in enumerate((rows[:10], rows[10:])):
        samples.write_parquet(path / f"data/test-0000{number}-of-00002.parquet", part)
    return path


def zipped(path, rows):
    members = {f"set/{row['image']}": (path.parent / row["image"]).read_bytes() for row in rows}
    return samples.write_zip(path, members | {"set/q.jsonl": "\n".join(map(json.dumps, rows))})


def hugging_face(_, rows):
    datasets = pytest.importorskip("datasets")
    shuffled = datasets.Dataset.from_list(rows[::-1]).cast_column("image", datasets.Image())
    labelled = shuffled.cast_column("answer", datasets.ClassLabel(names=list("DCBA")))
    return labelled.select(range(len(rows))[::-1])


FORMATS = {
    "json array": (json_array, lambda q: q.row(images=[q.base64], options=q.options)),
    "text answers": (
        samples.write_jsonl,
        lambda q: q.row(image=q.image, options=q.options, answer=q.options[q.index]),
    ),
    "vlmevalkit": (
        samples.write_delimited,
        lambda q: q.row("index", **q.columns(), image=q.base64),
    ),
    "vlmevalkit paths": (
        samples.write_delimited,
        lambda q: q.row("index", **q.columns(), E="", image_path=str([q.image])),
    ),
    "mmstar": (samples.write_parquet, mmstar),
    "mmstar choices": (samples.write_parquet, mmstar_choices),
    "mmbench": (
        samples.write_parquet,
        lambda q: q.row("index", **q.columns(), E="nan", hint="nan", image=q.base64),
    ),
    "mmmu": (
        samples.write_parquet,
        lambda q: q.row(
            options=str(q.options), image_1=q.struct, image_2=None, question_type="multiple-choice"
        ),
    ),
    "seed-bench": (
        shards,
        lambda q: q.row(
            "question_id",
            **q.columns([f"choice_{letter}" for letter in "abcd"]),
            image=[q.struct],
            data_type="image",
        ),
    ),
    "a-okvqa": (samples.write_parquet, aokvqa),
    "scienceqa": (
        samples.write_parquet,
        lambda q: q.row(image=q.struct, choices=q.options, answer=q.index, hint=""),
    ),
    "csv": (
        lambda path, rows: samples.write_delimited(path, rows, ";", "utf-16"),
        lambda q: q.row(
            **q.columns(), Image=q.image.replace("/", "\\"), answer=f"({q.answer.lower()})"
        ),
    ),
    "xlsx": (
        samples.write_xlsx,
        lambda q: q.row(**q.columns(), image=q.image, answer=f"{q.answer}."),
    ),
    "zip": (zipped, lambda q: q.row(image=q.image, options=q.options)),
    "hugging face": (hugging_face, lambda q: q.row(image=q.struct, options=q.options)),
    "examples": (
        lambda _, rows: (Example(**row) for row in rows),
        lambda q: q.row(image=q.data, options=q.options, answer=q.index),
    ),
}


@pytest.fixture(scope="module")
def folder(test_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("aokvqa")
    shutil.copytree(test_data / "aokvqa/images", folder / "images", copy_function=shutil.copyfile)
    (folder / "images").chmod(0o755)
    return folder


@pytest.fixture(scope="module")
def questions(test_data):
    rows = map(json.loads, (test_data / "aokvqa/questions.jsonl").read_text().splitlines())
    return [
        Question(**row, data=(test_data / "aokvqa" / row["image"]).read_bytes()) for row in rows
    ]


@pytest.fixture(scope="module")
def native_items(test_data):
    return samples.read(test_data / "aokvqa/questions.jsonl").items


def test_the_native_items_are_what_the_file_says(native_items, questions):
    assert len(native_items) == 28
    for item, q in zip(native_items, questions, strict=True):
        assert (item.id, item.question, item.answer) == (q.id, q.question, q.index)
        assert list(item.options) == q.options
        assert [image.blob for image in item.images] == [hashlib.sha256(q.data).hexdigest()]


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_the_same_items(name, folder, questions, native_items):
    write, row = FORMATS[name]
    # No file has an extension, so each is recognised by its content.
    with load_dataset(write(folder / name, [row(q) for q in questions])) as dataset:
        assert dataset.items == native_items
        assert dataset_digest(dataset.items) == dataset_digest(native_items)
        assert (dataset.report.rows, dataset.report.left_out) == (28, {})
        assert dataset.read_image(dataset.items[5].images[0]) == questions[5].data
