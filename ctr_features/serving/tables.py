"""A saved model's files, read with pyarrow."""

import hashlib
from collections.abc import Iterator, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ctr_features.model.cross_fitting import Count, CrossFitted, Tally
from ctr_features.model.format_1 import WHOLE_LOG
from ctr_features.model.lookups import Dictionary, Lookup
from ctr_features.model.model import MODEL_FILE, Model, damaged, no_model


class Tables:
    def __init__(self, tables: dict[str, pa.Table]) -> None:
        self._tables = tables

    def rows(self, step: Lookup) -> pa.Table:
        table = self._tables[step.table]
        return table.filter(pc.equal(table["slot"], step.slot))

    def entries(self, step: Lookup) -> Mapping[str, Any]:
        """By value, a dictionary's code or else a `Tally`."""
        rows = self.rows(step)
        if isinstance(step, CrossFitted):
            return _Tallies(rows)
        return dict(zip(rows["value"].to_numpy().tolist(), rows["code"].to_numpy().tolist(), strict=True))

    def kept(self, step: Dictionary) -> pa.Table:
        """The rows of the kept values, by code."""
        rows = self.rows(step)
        return rows.filter(pc.greater_equal(rows["code"], step.first_value)).sort_by("code")


class _Tallies(Mapping[str, Tally]):
    """The numbers stay in flat arrays, as a Python object for each would take several times the memory."""

    def __init__(self, rows: pa.Table) -> None:
        self._numbers = {value: number for number, value in enumerate(rows["value"].to_numpy().tolist())}
        self._starts = np.append(0, pc.list_value_length(rows["parts"]).to_numpy()).cumsum().data
        self._arrays = [pc.list_flatten(rows[name]).to_numpy().data for name in Tally._fields]

    def __getitem__(self, value: str) -> Tally:
        number, (parts, counts, clicks) = self._numbers[value], self._arrays
        span = slice(self._starts[number], self._starts[number + 1])
        return Tally(parts[span], counts[span], clicks[span])

    def __iter__(self) -> Iterator[str]:
        return iter(self._numbers)

    def __len__(self) -> int:
        return len(self._numbers)


def read_model(model_dir: str | PathLike[str]) -> tuple[Model, Tables]:
    """`model_dir` is a model's own folder, or the output that holds it."""
    folder = Path(model_dir)
    folder = folder / "model" if (folder / "model" / MODEL_FILE).is_file() else folder
    if not (folder / MODEL_FILE).is_file():
        raise no_model(str(folder))
    model = Model.from_json((folder / MODEL_FILE).read_bytes(), str(folder))
    # Each file is read once, so the bytes that are checked are the bytes that are used.
    contents = {name: (folder / name).read_bytes() for name in model.files if (folder / name).is_file()}
    sizes = {name: len(content) for name, content in contents.items()}
    model.check_files(sizes, lambda name: hashlib.sha256(contents[name]).hexdigest(), str(folder))
    tables = {}
    for name, files in model.table_files.items():
        try:
            parts = [pq.ParquetFile(pa.py_buffer(contents[f]), page_checksum_verification=True).read() for f in files]
        except (OSError, pa.ArrowException) as error:
            raise damaged(str(folder), f"the table `{name}` cannot be read") from error
        tables[name] = pa.concat_tables(parts, promote_options="default")
    if model.has_format_1_tables:
        tables[CrossFitted.table] = _format_1_tallies(model, tables)
    return model, Tables(tables)


def _format_1_tallies(model: Model, tables: dict[str, pa.Table]) -> pa.Table:
    counted = pa.array([step.slot for step in model.steps if isinstance(step, Count)], pa.int32())
    wanted = {"values": pc.field("slot").isin(counted), "rates": pc.field("part").is_null()}
    parts = [tables[name].filter(wanted[name]) for name in wanted if name in tables]
    rows = pa.concat_tables(parts, promote_options="default")
    numbers = np.full(len(rows), WHOLE_LOG), rows["count"].to_numpy(), rows["clicks"].to_numpy()
    lists = [pa.FixedSizeListArray.from_arrays(each, 1) for each in numbers]
    return pa.table([rows["slot"], rows["value"], *lists], ["slot", "value", *Tally._fields])
