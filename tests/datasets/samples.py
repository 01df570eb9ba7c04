"""Small images and dataset files for the readers' tests."""

import base64
import csv
import io
import json
import struct
import zipfile
import zlib

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from vlmgauge.core.errors import DatasetError
from vlmgauge.datasets import ReadOptions, load_dataset


def encoded(image, kind="PNG", **parameters):
    file = io.BytesIO()
    image.save(file, kind, **parameters)
    return file.getvalue()


def png(width=4):
    """Tests tell images apart by their width."""
    return encoded(Image.new("RGB", (width, 3), "teal"))


def b64(width=4):
    return base64.b64encode(png(width)).decode()


def raw_png(width, height, depth, colour_type, scanlines, transparent=None):
    def chunk(kind, body):
        return (
            struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        )

    return (
        b"\x89PNG\r\n\x1a\n"
        + chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, 0))
        + (chunk(b"tRNS", transparent) if transparent else b"")
        + chunk(b"IDAT", zlib.compress(scanlines))
        + chunk(b"IEND", b"")
    )


def native(id="q1", **changes):
    row = {"id": id, "image": b64(), "question": "Which?", "options": ["cat", "dog", "eel"]}
    return row | {"answer": "B"} | changes


def lettered(index=1, **changes):
    row = {"index": index, "question": "Which?", "A": "cat", "B": "dog", "C": "eel"}
    return row | {"answer": "B", "image": b64()} | changes


def write_jsonl(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    return path


def grid(rows):
    names = list(dict.fromkeys(name for row in rows for name in row))
    return [names, *([row.get(name) for name in names] for row in rows)]


def write_delimited(path, rows, separator="\t", encoding="utf-8", **dialect):
    with path.open("w", newline="", encoding=encoding) as file:
        csv.writer(file, delimiter=separator, **dialect).writerows(grid(rows))
    return path


def workbook(rows):
    book = openpyxl.Workbook()
    for cells in grid(rows):
        book.active.append(cells)
    return book


def write_xlsx(path, rows):
    workbook(rows).save(path)
    return path


def write_parquet(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.Table.from_pylist(rows), path)
    return path


def write_zip(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


def read(source, *, limits=None, confine_to=None, **options):
    """The dataset, closed: its items and report stay readable."""
    with load_dataset(source, ReadOptions(**options), limits=limits, confine_to=confine_to) as data:
        return data


def refusal(source, **arguments):
    with pytest.raises(DatasetError) as caught:
        read(source, **arguments)
    return str(caught.value)


def widths(item):
    return [image.width for image in item.images]
