"""Reads a Parquet or ORC file in batches."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ctr_features.errors import FeatureError
from ctr_features.job.files import Source
from ctr_features.job.storage import shown
from ctr_features.logs.kinds import unreadable
from ctr_features.logs.names import Path, find_paths
from ctr_features.logs.text_rows import BadRow
from ctr_features.model.schema import Spec
from ctr_features.model.values import nested_column_error
from ctr_features.serving.cells import distinct_cells
from ctr_features.serving.raw_rows import RawRows, Reading

_ROWS = 65_536


class TypedFile:
    def __init__(self, source: Source, spec: Spec) -> None:
        self.source, from_folders = source, source.folder_columns(spec)
        columns = [column for column in spec.columns if column.name not in from_folders]
        with self._blamed():
            schema = self.schema(source)
        wanted = [column.name for column in columns]
        self.paths = find_paths(_shape(pa.struct(schema), wanted), source.name, spec.input, wanted)
        for column in columns:
            kind = _inner(pa.nulls(0, schema.field(self.paths[column.name][0]).type), self.paths[column.name]).type
            is_list = hasattr(kind, "value_field") and not pa.types.is_map(kind)
            item = kind.value_type if is_list and column.type == "list" else kind
            if pa.types.is_nested(item) or "binary" in str(item):
                raise nested_column_error(column, str(kind))

    @staticmethod
    def schema(source: Source) -> pa.Schema:
        file = _open(source)
        return file.schema if source.kind == "orc" else file.schema_arrow

    def readings(self) -> Iterator[Reading]:
        first, names = 1, list({path[0]: None for path in self.paths.values()})
        with self._blamed():
            file = _open(self.source)
            if self.source.kind == "orc":
                stripes = (file.read_stripe(number, names) for number in range(file.nstripes))
                batches = (stripe.slice(start, _ROWS) for stripe in stripes for start in range(0, len(stripe), _ROWS))
            else:
                batches = file.iter_batches(_ROWS, columns=names)
            for batch in batches:
                yield partial(self._rows, first, batch)
                first += len(batch)

    def _rows(self, first: int, batch: pa.RecordBatch) -> RawRows:
        cells = {name: distinct_cells(_inner(batch[path[0]], path)) for name, path in self.paths.items()}

        def blame(row: int, reason: str) -> BadRow:
            texts = ("null" if (cell := each.at([row])[0]) is None else str(cell) for each in cells.values())
            return BadRow(self.source.name, first + row, reason, f"{{{', '.join(texts)}}}", "row")

        return RawRows(len(batch), cells, blame)

    @contextmanager
    def _blamed(self) -> Iterator[None]:
        try:
            yield
        except (OSError, pa.ArrowException) as error:
            if "nanosecond" in str(error):
                raise FeatureError(
                    f"{self.source.name} has a time outside the years 1678 to 2261, which only Spark reads from ORC. "
                    "Add --engine spark, or save the file as Parquet."
                ) from None
            raise unreadable(self.source.name) from None


def _open(source: Source) -> Any:
    stream = pa.OSFile(shown(source.path))
    if source.kind == "orc":
        from pyarrow.orc import ORCFile

        return ORCFile(stream)
    return pq.ParquetFile(
        stream, page_checksum_verification=True, coerce_int96_timestamp_unit="us", buffer_size=1 << 20, pre_buffer=False
    )


def _shape(kind: pa.DataType, wanted: list[str]) -> Any:
    """Nested names, as `find_paths` takes them. A map is taken to have whichever keys are wanted."""
    if pa.types.is_map(kind):
        return dict.fromkeys(name.rpartition(".")[2] for name in wanted)
    return {each.name: _shape(each.type, wanted) for each in kind} if pa.types.is_struct(kind) else None


def _inner(cells: pa.Array, path: Path) -> pa.Array:
    for key in path[1:]:
        cells = pc.map_lookup(cells, key, "first") if pa.types.is_map(cells.type) else pc.struct_field(cells, [key])
    return cells
