"""Reads evenly spaced rows of a run's sets back, in any format."""

import bz2
import gzip
import json
import math
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ctr_features.errors import BadInput, NoInput, WrongCommand
from ctr_features.formats import FORMATS, Indices, Libffm, Libsvm, Paddle, Vectors
from ctr_features.formats.paddle import deep_and_wide
from ctr_features.job.commit import MANIFEST
from ctr_features.model.model import Model
from ctr_features.serving.tables import read_model_file

_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open}
UNKNOWN_FIELD = -1


class Tokens(NamedTuple):
    rows: np.ndarray
    fields: np.ndarray  # by position
    indices: np.ndarray
    values: np.ndarray


class SetSample(NamedTuple):
    labels: np.ndarray  # with NaN for none
    tokens: Tokens


class Run:
    """A finished output folder."""

    def __init__(self, folder: str) -> None:
        if ":/" in folder:
            raise WrongCommand(f"evaluate reads only this machine's files, and not {folder}. Copy the folder here.")
        self.folder = Path(folder)
        if not (self.folder / MANIFEST).is_file():
            raise NoInput(f"{folder} holds no {MANIFEST}. Give the output folder of a finished run.")
        self.manifest = json.loads((self.folder / MANIFEST).read_text("utf-8"))
        if isinstance(self.manifest["files"], list):
            raise WrongCommand(f"{folder} was written by release 1.1.0 or earlier. Run it again.")
        if not {"train", "valid"} <= (sets := self.manifest["sets"]).keys():
            raise WrongCommand(f"{folder} needs a train and a valid set. Run it again with --valid, or with a [split].")
        own = self.manifest["model"] == "model" and (self.folder / "model").is_dir()
        self.model: Model = read_model_file(self.folder if own else self.manifest["model"])[0]
        self._output = FORMATS[self.manifest["settings"]["format"]](self.model)
        is_marked = not isinstance(self._output, Libffm | Libsvm)  # those write 0 for no label
        if not sets["valid"]["labelled"] or (sets["valid"]["labelled"] < sets["valid"]["written"] and not is_marked):
            raise WrongCommand(f"{folder} has valid rows with no label. Run it again with a labelled --valid log.")

    def sample(self, name: str, most_rows: int) -> SetSample:
        """The same rows whatever the format and the part files."""
        entry = self.manifest["sets"][name]
        names = sorted(each for each in self.manifest["files"] if entry["path"] in (each, each.partition("/")[0]))
        files, stride = [self.folder / each for each in names], math.ceil(entry["written"] / most_rows)
        for each, file in zip(names, files, strict=True):
            if not file.is_file() or file.stat().st_size != self.manifest["files"][each]:
                raise BadInput(f"{file} is missing or has changed size. Copy the whole folder again.")
        if isinstance(self._output, Indices | Vectors):
            table = pa.Table.from_batches(_every_nth_row(files, stride))
            labels, parts = table["label"].to_numpy().astype(float), list(self._table_tokens(table))
        else:
            lines = islice(chain.from_iterable(map(_lines, files)), 0, None, stride)
            labels, parts = self._line_tokens(list(lines))
        return SetSample(labels, Tokens(*map(np.concatenate, zip(*parts, strict=True))))

    def _line_tokens(self, lines: list[bytes]) -> tuple[np.ndarray, list[Tokens]]:
        if isinstance(self._output, Paddle):
            deep, wide, labels = zip(*((*line.rstrip(b"\n").split(b"\t"), b"nan")[:3] for line in lines), strict=True)
            groups = deep_and_wide(self.model.widths)
            rows, (indices, values) = _numbers(wide, 2)
            parts = [self._in_group(groups[1], rows, indices, values)]
            if len(set(groups)) > 1:
                rows, (indices,) = _numbers(deep, 1)
                parts.append(self._in_group(groups[0], rows, indices, np.ones(len(rows))))
            return np.array(list(map(float, labels))), parts
        labels, _, texts = zip(*(line.rstrip(b"\n").partition(b" ") for line in lines), strict=True)
        if isinstance(self._output, Libffm):
            rows, (fields, indices, values) = _numbers(texts, 3)
            return np.array(labels, float), [Tokens(rows, fields.astype(int), indices.astype(int), values)]
        rows, (indices, values) = _numbers(texts, 2)
        return np.array(labels, float), [
            self._in_group(next(iter(self._output.model.widths)), rows, indices - 1, values)
        ]

    def _table_tokens(self, table: pa.Table) -> Iterator[Tokens]:
        if isinstance(self._output, Vectors):
            for group in self.model.widths:
                (rows, indices), (_, values) = (
                    _flat(pc.struct_field(table[group], name)) for name in ("indices", "values")
                )
                yield self._in_group(group, rows, indices, values)
            return
        for position, field in enumerate(self.model.fields):
            rows, indices = _flat(table[f"{field.name}_index"])
            if field.length:
                is_item = np.arange(len(rows)) % field.length < table[f"{field.name}_length"].to_numpy()[rows]
                rows, indices = rows[is_item], indices[is_item]
            has_values = field.has_values and not field.length
            values = _flat(table[f"{field.name}_value"])[1] if has_values else np.ones(len(rows))
            yield Tokens(rows, np.full(len(rows), position), indices.astype(int), values)

    def _in_group(self, group: str, rows: np.ndarray, indices: np.ndarray, values: np.ndarray) -> Tokens:
        """Tokens whose fields the format does not name. A dense index still tells its field."""
        model = self._output.model
        indices = indices.astype(int) + model.group_starts[group]
        if model.fields[0].indexing != "dense":
            return Tokens(rows, np.full(len(rows), UNKNOWN_FIELD), indices, values)
        starts, owners = np.array(
            sorted(
                (model.group_starts[field.group] + start, position)
                for position, field in enumerate(model.fields)
                for _, start in ([0, field.offset], *field.stretches)
            )
        ).T
        return Tokens(rows, owners.take(starts.searchsorted(indices, "right") - 1), indices, values)


def _lines(file: Path) -> Iterator[bytes]:
    with _OPENERS.get(file.suffix, open)(file, "rb") as lines:
        yield from lines


def _every_nth_row(files: Sequence[Path], stride: int) -> Iterator[pa.RecordBatch]:
    before = 0
    for batch in (batch for file in files for batch in pq.ParquetFile(file).iter_batches()):
        yield batch.take(np.arange(-before % stride, len(batch), stride))
        before += len(batch)


def _numbers(texts: Sequence[bytes], width: int) -> tuple[np.ndarray, np.ndarray]:
    """The row of each token, and its `width` numbers, which colons divide."""
    rows = np.repeat(np.arange(len(texts)), [text.count(b" ") + bool(text) for text in texts])
    return rows, np.fromstring(b" ".join(texts).replace(b":", b" "), sep=" ").reshape(-1, width).T


def _flat(column: pa.ChunkedArray) -> tuple[np.ndarray, np.ndarray]:
    """The row of each item, and the items."""
    array = column.combine_chunks()
    if not pa.types.is_list(array.type):
        return np.arange(len(array)), array.to_numpy()
    return pc.list_parent_indices(array).to_numpy(), array.flatten().to_numpy()
