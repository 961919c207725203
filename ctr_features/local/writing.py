"""Encodes a log's chunks, each into a part file of its own."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ctr_features.errors import FeatureError
from ctr_features.formats import FORMATS
from ctr_features.formats.base import TableFormat, TextFormat
from ctr_features.formats.parquet import parquet_codec
from ctr_features.job.conditions import Condition, Draw, Part
from ctr_features.job.counts_csv import counted_fields
from ctr_features.job.engine import Written
from ctr_features.job.saving import Saved
from ctr_features.job.storage import File, shown
from ctr_features.job.timelines import Start
from ctr_features.local.chunks import Chunk
from ctr_features.local.probes import probe
from ctr_features.local.side_files import count_lines, id_array, id_lines
from ctr_features.local.storage import LocalStorage
from ctr_features.local.threads import Workers
from ctr_features.local.timelines import Buckets, time_span
from ctr_features.model.history import Span
from ctr_features.model.lookups import Dictionary
from ctr_features.model.schema import Column, id_columns
from ctr_features.report.collisions import Loads
from ctr_features.report.sample import Sample
from ctr_features.serving.batches import RowError
from ctr_features.serving.columns import VECTOR, batch_columns
from ctr_features.serving.encoder import Encoder
from ctr_features.serving.factors import Factor
from ctr_features.serving.lines import batch_lines, text_bytes
from ctr_features.serving.steps import BatchValues
from ctr_features.serving.tables import read_model

_SPARK_TYPES = {"int8": "byte", "int32": "integer", "int64": "long", "double": "double", "string": "string"}


class _Written(NamedTuple):
    by_label: np.ndarray  # how many rows have each
    sample: list[str]
    file: File | None
    absent: list[int]  # by join


class LocalWriter:
    overlaps_sets = False

    def __init__(self, saved: Saved, past: Saved | None, workers: Workers) -> None:
        model, tables = saved.model, read_model(shown(saved.folder))[1]
        if past and model.timelines:
            earlier = read_model(shown(past.folder))[1].named
            tables.named |= {name: earlier[name] for name in model.timeline_tables}
        self.model, self.workers, self.storage = model, workers, LocalStorage()
        self.encoder = Encoder(model, tables)
        self.output, self.compression = FORMATS[model.output["format"]](model), model.output["compression"]

    def span(self, part: Part, until: int) -> Span | None:
        return time_span(part.log.selected(part.conditions), self.model.input.time or "", until)

    def follow(self, parts: Sequence[Part], start: Start) -> None:
        chunks = [chunk for log, conditions in parts for chunk in log.selected(conditions)]
        for step in self.model.timelines:
            if not all(chunk.has(step.name) for chunk in chunks):
                Buckets(step, self.encoder.steps, chunks, self.workers, parts[0].log.spill.folder).follow(start)

    def write_set(self, part: Part, conditions: list[Condition], report: Draw, folder: str | None) -> Written:
        log, chunks = part.log, part.log.selected(part.conditions)

        def write(number: int) -> _Written | None:
            if not (chunk := chunks[number].meeting(conditions)).size:
                return None
            try:
                return self._write_part(chunk, id_columns(log.spec), report, folder and f"{folder}/{number}")
            except RowError as error:
                raise FeatureError(f"{log.source}, row {chunk.identities()[error.row] + 1}: {error.cause}") from None

        parts = list(filter(None, self.workers.map(write, range(len(chunks)))))
        others, clicks, unlabelled = sum((each.by_label for each in parts), np.zeros(3, int)).tolist()
        sample = Sample(self.model, "\n".join(line for each in parts for line in each.sample))
        absent = {join.source: sum(each.absent[k] for each in parts) for k, join in enumerate(self.model.joins)}
        return Written(
            others + clicks + unlabelled, others + clicks, clicks, sample, [p.file for p in parts if p.file], absent
        )

    def write_ids(self, part: Part, conditions: list[Condition], folder: str) -> list[File]:
        log, chunks = part.log, part.log.selected(part.conditions)

        def write(number: int) -> File | None:
            if not (chunk := chunks[number].meeting(conditions)).size:
                return None
            values = BatchValues(self.encoder.steps, chunk.get)
            lines = id_lines([(column, values[column.name]) for column in id_columns(log.spec)])
            return self.storage.write_blocks(f"{folder}/{number}", [lines], self.compression)

        return list(filter(None, self.workers.map(write, range(len(chunks)))))

    def write_counts(self, folder: str) -> list[File]:
        if not counted_fields(self.model):
            return []
        return [
            self.storage.write_blocks(f"{folder}/rows", count_lines(self.model, self.encoder.tables.named["values"]))
        ]

    def count_collisions(self, group: str, fixed: list[int]) -> Loads:
        fields = [each for each in self.encoder.layout(self.model).fields if each.field.group == group]
        kept = [
            f.code_indices(np.arange(f.step.first_value, f.step.size)) for f in fields if isinstance(f.step, Dictionary)
        ]
        _, loads = np.unique(np.concatenate([np.array(fixed, np.int32), *kept]), return_counts=True)
        return Loads(int(loads.sum()), int((loads > 1).sum()), int(loads[loads > 1].sum()))

    def _write_part(self, chunk: Chunk, ids: list[Column], report: Draw, path: str | None) -> _Written:
        values, labels = BatchValues(self.encoder.steps, chunk.get), Factor(chunk.labels(), [0, 1, None])
        file = None
        if path and isinstance(self.output, TextFormat):
            blocks = batch_lines(self.output, self.encoder.layout(self.output.model).batch(values), labels, "\n")
            file = self.storage.write_blocks(path, map(text_bytes, blocks), self.compression)
        elif path and isinstance(self.output, TableFormat):
            columns = {column.name: id_array(column, values[column.name]) for column in ids}
            columns["label"] = pa.array(labels.distinct, pa.int32()).take(labels.codes)
            file = self._write_table(
                pa.table(columns | batch_columns(self.output, self.encoder.layout(self.output.model).batch(values))),
                path,
            )
        sample = probe(self.model, values, labels, np.flatnonzero(chunk.meets(report)))
        found = [(values[join.name], self.encoder.steps.joined_rows(join.name).absent) for join in self.model.joins]
        absent = [int(np.count_nonzero(rows.integers() == none)) for rows, none in found]
        return _Written(np.bincount(labels.codes, minlength=3), sample, file, absent)

    def _write_table(self, table: pa.Table, path: str) -> File:
        """Spark knows a vector column by the schema that it keeps in the file's metadata."""
        spark_schema = json.dumps(_spark_type(pa.struct(table.schema)))
        table = table.replace_schema_metadata({"org.apache.spark.sql.parquet.row.metadata": spark_schema})
        repeating = [name for name in table.column_names if table[name].type != VECTOR]
        repeating += [f"{name}.{inner}" for name in table.column_names for inner in ("size", "values.list.element")]
        options = {"compression": parquet_codec(self.compression), "use_dictionary": repeating}
        pq.write_table(table, file := pa.BufferOutputStream(), write_page_checksum=True, **options)
        return self.storage.write_blocks(path, [file.getvalue()])


def _spark_type(kind: pa.DataType, is_outermost: bool = True) -> Any:
    if pa.types.is_struct(kind):
        fields = [
            {"name": f.name, "type": _spark_type(f.type, False), "nullable": f.nullable, "metadata": {}} for f in kind
        ]
        plain = {"type": "struct", "fields": fields}
        classes = {"class": "org.apache.spark.ml.linalg.VectorUDT", "pyClass": "pyspark.ml.linalg.VectorUDT"}
        return plain if is_outermost else {"type": "udt", **classes, "sqlType": plain}
    if pa.types.is_list(kind):
        return {"type": "array", "elementType": _spark_type(kind.value_type), "containsNull": kind.value_field.nullable}
    return "timestamp" if pa.types.is_timestamp(kind) else _SPARK_TYPES[str(kind)]
