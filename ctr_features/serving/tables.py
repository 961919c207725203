"""A saved model's files, read and written with pyarrow."""

import hashlib
import io
from collections.abc import Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ctr_features.errors import FeatureError
from ctr_features.model.cross_fitting import Count, CrossFitted, Tally
from ctr_features.model.fields import xxh64
from ctr_features.model.format_1 import WHOLE_LOG
from ctr_features.model.format_2 import ALL_KEYS
from ctr_features.model.history import Timeline, Totals
from ctr_features.model.joins import Join, joined_table_name
from ctr_features.model.lookups import Dictionary, Lookup
from ctr_features.model.model import MODEL_FILE, Model, damaged, no_model
from ctr_features.model.tables import BOOSTER_FILE, SCHEMAS, part_name
from ctr_features.serving.factors import Factor
from ctr_features.serving.hashing import text_digests
from ctr_features.serving.tallies import Tallies, tally_entries

_ARROW_TYPES = {"INT": pa.int32(), "BIGINT": pa.int64(), "DOUBLE": pa.float64(), "STRING": pa.string()}
_ARROW_TYPES |= {f"ARRAY<{name}>": pa.list_(kind) for name, kind in _ARROW_TYPES.items()}


def arrow_schema(table: str | Mapping[str, str]) -> pa.Schema:
    """Of a table's name, or of its columns' types in SQL."""
    types = SCHEMAS[table] if isinstance(table, str) else table
    return pa.schema({name: _ARROW_TYPES[kind] for name, kind in types.items()})


class Tables:
    """A model's tables by name, and XGBoost's own form of its trees, which encoding does not need."""

    def __init__(self, named: dict[str, pa.Table], booster: bytes | None = None) -> None:
        self.named, self.booster = named, booster
        self._entries: dict[int, Any] = {}  # by slot

    def __reduce__(self) -> tuple[Any, ...]:
        return Tables, (self.named, self.booster)

    def joined(self, step: Join) -> pa.Table:
        return self.named[joined_table_name(step.slot)]

    def rows(self, step: Lookup | Timeline) -> pa.Table:
        return self.in_slot(step.table or "", step.slot)

    def in_slot(self, name: str, slot: int) -> pa.Table:
        return self.named[name].filter(pc.equal(self.named[name]["slot"], slot))

    def entries(self, step: Lookup) -> Mapping[str, Any]:
        """By value, a dictionary's code or else a `Tally`."""
        if isinstance(step, CrossFitted):
            return self.tallies(step)
        if step.slot not in self._entries:
            rows = self.rows(step)
            self._entries[step.slot] = dict(zip(rows["value"].to_pylist(), rows["code"].to_pylist(), strict=True))
        return self._entries[step.slot]

    def tallies(self, step: CrossFitted) -> Tallies:
        if step.slot not in self._entries:
            self._entries[step.slot] = Tallies(self.rows(step))
        return self._entries[step.slot]

    def kept(self, step: Dictionary) -> pa.Table:
        """The rows of the kept values, by code."""
        rows = self.rows(step)
        return rows.filter(pc.greater_equal(rows["code"], step.first_value)).sort_by("code")


def table_bytes(table: pa.Table) -> bytes:
    pq.write_table(table, file := io.BytesIO(), compression="snappy", use_dictionary=["slot"])
    return file.getvalue()


def write_model(model: Model, tables: Tables, model_dir: str | PathLike[str]) -> None:
    """The folder appears only once it is whole."""
    folder = Path(model_dir)
    if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
        raise FeatureError(f"{folder} already exists. Save the model in a new folder.")
    contents = {part_name(name, 0): table_bytes(table) for name, table in tables.named.items() if name != "rates"}
    contents |= {BOOSTER_FILE: tables.booster} if tables.booster else {}
    checksums = {name: hashlib.sha256(content).hexdigest() for name, content in contents.items()}
    model = replace(model, files={name: len(content) for name, content in contents.items()}, checksums=checksums)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=folder.parent) as scratch:
        for name, content in (contents | {MODEL_FILE: model.to_json().encode()}).items():
            (file := Path(scratch, "model", name)).parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content)
        Path(scratch, "model").rename(folder)


def read_model_file(model_dir: str | PathLike[str]) -> tuple[Model, Path]:
    """The model and its own folder. `model_dir` is that, or the output that holds it."""
    folder = Path(model_dir)
    folder = folder / "model" if (folder / "model" / MODEL_FILE).is_file() else folder
    if not (folder / MODEL_FILE).is_file():
        raise no_model(str(folder))
    return Model.from_json((folder / MODEL_FILE).read_bytes(), str(folder)), folder


def read_model(model_dir: str | PathLike[str], is_whole: bool = False) -> tuple[Model, Tables]:
    """Unless `is_whole`, it is read `for_encoding`."""
    model, folder = read_model_file(model_dir)
    model = model if is_whole else model.for_encoding()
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
    if model.has_format_2_tables:
        tables[Totals.table] = _format_2_totals(model, tables.pop(CrossFitted.table))
    return model, Tables(tables, contents.get(BOOSTER_FILE))


def _format_2_totals(model: Model, tallies: pa.Table) -> pa.Table:
    parts = [(tallies, text_digests([Factor.of_rows(tallies["value"].combine_chunks())]).integers())]
    if ALL_KEYS in model.training:
        slot, tally = model.training[ALL_KEYS]
        parts.append((pa.table([[slot], *([each] for each in tally)], ["slot", *Tally._fields]), np.array([xxh64([])])))
    tables = []
    for table, keys in parts:
        owners, ticks, counts, clicks = tally_entries(table)
        columns = [table["slot"].take(owners), keys[owners], ticks, counts, counts, clicks, *[pa.nulls(len(ticks))] * 3]
        tables.append(pa.table(columns, list(SCHEMAS[Totals.table])).cast(arrow_schema(Totals.table)))
    return pa.concat_tables(tables)


def _format_1_tallies(model: Model, tables: dict[str, pa.Table]) -> pa.Table:
    counted = pa.array([step.slot for step in model.steps if isinstance(step, Count)], pa.int32())
    wanted = {"values": pc.field("slot").isin(counted), "rates": pc.field("part").is_null()}
    parts = [tables[name].filter(wanted[name]) for name in wanted if name in tables]
    rows = pa.concat_tables(parts, promote_options="default")
    numbers = np.full(len(rows), WHOLE_LOG), rows["count"].to_numpy(), rows["clicks"].to_numpy()
    lists = [pa.ListArray.from_arrays(np.arange(len(rows) + 1), each) for each in numbers]
    return pa.table([rows["slot"], rows["value"], *lists], ["slot", "value", *Tally._fields]).cast(
        arrow_schema(CrossFitted.table)
    )
