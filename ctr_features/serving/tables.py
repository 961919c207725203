"""A saved model's files, read with pyarrow."""

from os import PathLike
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ctr_features.model.lookups import Dictionary, Lookup
from ctr_features.model.model import MODEL_FILE, Model, damaged, no_model


class Tables:
    def __init__(self, tables: dict[str, pa.Table]) -> None:
        self._tables = tables

    def rows(self, step: Lookup) -> pa.Table:
        table = self._tables[step.table]
        return table.filter(pc.equal(table["slot"], step.slot))

    def entries(self, step: Lookup) -> dict[str, Any]:
        rows = self.rows(step)
        columns = [rows[name].to_numpy().tolist() for name in step.columns]
        entries = columns[0] if len(columns) == 1 else zip(*columns, strict=True)
        return dict(zip(rows["value"].to_numpy().tolist(), entries, strict=True))

    def kept(self, step: Dictionary) -> pa.Table:
        """The rows of the kept values, by code."""
        rows = self.rows(step)
        return rows.filter(pc.greater_equal(rows["code"], step.first_value)).sort_by("code")


def read_model(model_dir: str | PathLike[str]) -> tuple[Model, Tables]:
    """`model_dir` is a model's own folder, or the output that holds it."""
    folder = Path(model_dir)
    folder = folder / "model" if (folder / "model" / MODEL_FILE).is_file() else folder
    if not (folder / MODEL_FILE).is_file():
        raise no_model(str(folder))
    model = Model.from_json((folder / MODEL_FILE).read_bytes(), str(folder))
    model.check_files(
        {name: (folder / name).stat().st_size for name in model.files if (folder / name).is_file()}, str(folder)
    )
    tables = {}
    for name in {step.table for step in model.steps if isinstance(step, Lookup)}:
        paths = [folder / file for file in model.files if file.startswith(f"{name}/")]
        try:
            parts = [pq.ParquetFile(path, page_checksum_verification=True).read() for path in paths]
        except (OSError, pa.ArrowException) as error:
            raise damaged(str(folder), f"the table `{name}` cannot be read") from error
        table = pa.concat_tables(parts, promote_options="default")
        tables[name] = table.filter(pc.is_null(table["part"])) if name == "rates" else table  # served rows are new rows
    return model, Tables(tables)
