"""`load_dataset`: from a source of any kind, Python's own objects included, to checked items."""

import dataclasses
import errno
import numbers
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from PIL import Image

from vlmgauge.core.errors import DatasetError, StorageError
from vlmgauge.core.items import Item
from vlmgauge.core.settings import Limits, load_settings
from vlmgauge.datasets._assemble import assemble
from vlmgauge.datasets._checks import quote
from vlmgauge.datasets._columns import check_mapping
from vlmgauge.datasets._dataset import Dataset, ImageStore, ReadOptions, ReadReport
from vlmgauge.datasets._excerpt import keep_ids, read_excerpt
from vlmgauge.datasets._files import read_path
from vlmgauge.datasets._hub import hub_name, read_hub
from vlmgauge.datasets._image_pattern import check_pattern
from vlmgauge.datasets._image_root import image_folder
from vlmgauge.datasets._lettered import split_inline_options, split_option_lines
from vlmgauge.datasets._tables import (
    ReadState,
    Row,
    Table,
    arrow_rows,
    require_columns,
)
from vlmgauge.datasets.paths import Folder
from vlmgauge.tables.reader import BATCH_ROWS, arrow_records

DatasetSource: TypeAlias = str | os.PathLike[str] | Iterable[object]


def load_dataset(
    source: DatasetSource,
    options: ReadOptions | None = None,
    *,
    limits: Limits | None = None,
    confine_to: Path | None = None,
) -> Dataset:
    """Read and check a dataset, or raise a `DatasetError` that lists every bad row.

    Args:
        source: A file, a folder, a zip archive, a hub name, a Hugging Face `Dataset`, or an
            iterable of `Example`s or of mappings in the native format.
        options: Settles what the file leaves open, such as which column holds the question.
        limits: Bounds on sizes and counts. By default, those of the settings.
        confine_to: A folder. Nothing outside it is opened or looked at, and messages do not show
            where it is.

    Examples:
        >>> options = vlmgauge.ReadOptions(columns={"question": "prompt"})
        >>> with vlmgauge.load_dataset("questions.csv", options) as dataset:
        ...     print(dataset.items[0].question, dataset.report.notes)
    """
    options, limits = options or ReadOptions(), limits or load_settings()
    check_mapping(options.columns)
    check_pattern(options.image_pattern)
    store = ImageStore(limits)
    try:
        reading = ReadState(options, limits, store.scratch, is_upload=confine_to is not None)
        if isinstance(source, str | os.PathLike):
            name, items, report = _load_named(source, confine_to, store, reading)
        else:
            root = confine_to and confine_to.absolute()
            folder = image_folder(Folder(root or Path.cwd(), root), reading)
            table = read_python(source, folder, reading)
            name, (items, report) = table.name, assemble(table.name, [table], store, reading)
        if options.ids:
            items, report = keep_ids(items, report, options.ids)
    except BaseException:
        store.close()
        raise
    return Dataset(name, items, report, store)


def _load_named(
    source: str | os.PathLike[str], confine_to: Path | None, store: ImageStore, reading: ReadState
) -> tuple[str, list[Item], ReadReport]:
    written = os.fspath(source)
    path = Path(os.path.abspath(written) if confine_to else written).absolute()  # noqa: PTH100
    root = confine_to and Path(os.path.abspath(confine_to))  # noqa: PTH100
    label = _printable(path.name if root else written)
    name = _printable(Path(os.path.normpath(path)).name)
    try:
        tables: list[Table]
        if root is not None and not _is_inside(path, root):
            raise DatasetError(f"{label} is not a file of the upload.")
        if excerpt := read_excerpt(path):
            raise excerpt.without_its_store(label)
        if written and os.path.exists(path):  # noqa: PTH110 (Path.exists raises on a long name)
            tables = read_path(path, label, root, reading)
            name = name if path.is_dir() else Path(name).stem
        elif root is None and isinstance(source, str) and (hub := hub_name(source)):
            name, tables = hub, read_hub(hub, reading)
        else:
            raise DatasetError(f"There is no file or folder {label!r}.")
        return name, *assemble(label, tables, store, reading)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise StorageError(f"There is no room to unpack {label}: {error.strerror}.") from None
        raise DatasetError(f"{label} cannot be read: {error.strerror}.") from None


def _is_inside(path: Path, root: Path) -> bool:
    if not path.is_relative_to(root):
        return False
    inner = path.relative_to(root)
    steps = [root / step for step in (*reversed(inner.parents), inner) if step.parts]
    return not any(step.is_symlink() for step in steps)


def _printable(name: str) -> str:
    """A file's name may hold bytes that are not text, and this one is stored and sent."""
    return os.fsencode(name).decode(errors="replace")


_ImageInput: TypeAlias = Image.Image | bytes | str | os.PathLike[str]


@dataclass(frozen=True, slots=True, kw_only=True)
class Example:
    """An item built in Python. Give a `question`, with or without `options`, or a `message`.

    With no `answer` or `answers`, read it with `ReadOptions(unlabelled=True)`.

    Examples:
        >>> vlmgauge.Example(image="a.jpg", question="Who?", options=["cat", "dog"], answer="A")
        >>> vlmgauge.Example(image="a.jpg", question="Who?", answers=["a cat", "cat"])
    """

    image: _ImageInput | Sequence[_ImageInput]
    answer: str | int | float | None = None
    """With options: a letter, an option's text or a zero-based index. Without, the answer itself.
    For persuasion, "yes" or "no"."""
    answers: Sequence[str] = ()
    """For free text with several right answers. Repeat one that several people gave."""
    system: str | None = None
    """A system prompt, in place of the run's."""
    question: str | None = None
    options: Sequence[str] = ()
    message: str | None = None
    id: str | None = None
    """By default the example's position, counted from 1."""
    hint: str | None = None
    category: str | None = None
    split: str | None = None
    weight: float = 1.0
    edited_image: _ImageInput | Sequence[_ImageInput] | None = None
    """For persuasion's `dataset` editor. With several, the next two have one entry for each."""
    control_image: _ImageInput | Sequence[_ImageInput | None] | None = None
    edited_element: str | Sequence[str] | None = None
    variants: Sequence[Mapping[str, object]] | None = None
    """Real degraded photos, each as `{"name": "night", "image": ..., "severity": 1}`. Its image
    takes the forms that `image` does."""


def read_python(source: Any, folder: Folder, reading: ReadState) -> Table:
    if isinstance(source, Mapping):
        source = _choose_split(source, reading.options.hub_split)
    count = len(source) if isinstance(source, Sized) else 0
    if _is_hugging_face(source) and source.features is not None:
        name = source.info.dataset_name or "dataset"
        layout = reading.layout(source.features)
        require_columns(layout, name)
        labels = {
            column: feature.names
            for column, feature in source.features.items()
            if hasattr(feature, "int2str")
        }
        # As Arrow, an image is still its encoded file, which only our decoder may open.
        batches = source.with_format("arrow").iter(BATCH_ROWS)
        rows = arrow_rows(arrow_records(batches, layout.used_names), layout, labels)
        return Table(name, "Hugging Face Dataset", rows, folder, typed=True, count=count)
    if not isinstance(source, Iterable) or isinstance(source, bytes):
        raise DatasetError(
            "A dataset is a path, a hub name, a Hugging Face Dataset or an iterable of examples, "
            f"not {type(source).__name__}."
        )
    return Table("examples", "Python", _rows(source, reading), folder, typed=True, count=count)


def _is_hugging_face(source: object) -> bool:
    return hasattr(source, "with_format") and hasattr(source, "features")


def _choose_split(splits: Mapping[Any, Any], wanted: str) -> Any:
    if not splits or not all(map(_is_hugging_face, splits.values())):
        raise DatasetError("A single mapping is not a dataset. Pass a list of them.")
    if wanted in splits or (not wanted and len(splits) == 1):
        return splits[wanted or next(iter(splits))]
    names = ", ".join(quote(str(name)) for name in splits)
    raise DatasetError(f"Pass one split of this dataset: {names}.")


def _rows(records: Iterable[object], reading: ReadState) -> Iterator[Row]:
    for number, record in enumerate(records, 1):
        fields = _fields(record) if isinstance(record, Example) else record
        yield reading.record_row(f"item {number}", fields)


def _fields(example: Example) -> dict[str, object]:
    fields = {field.name: getattr(example, field.name) for field in dataclasses.fields(example)}
    if example.id is None:
        del fields["id"]
    if not len(example.answers):
        del fields["answers"]
    if example.variants is None or not len(example.variants):
        del fields["variants"]
    if isinstance(example.answer, numbers.Integral) and _has_options(example):
        fields["correct_choice_idx"] = fields.pop("answer")
    return fields


def _has_options(example: Example) -> bool:
    if example.options is not None and len(example.options):
        return True
    question = example.question if isinstance(example.question, str) else ""
    try:
        return bool(split_inline_options(question) or split_option_lines(question))
    except DatasetError:
        return True  # They are garbled, which the row's own error will say.
