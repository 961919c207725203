"""The passes of a fit, over chunks on disk."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctr_features.features.base import (
    QUANTILE_ROWS,
    TYPICAL_ROWS,
    Boost,
    Clicks,
    CountClicks,
    Counted,
    CountValues,
    Summarise,
    Summary,
)
from ctr_features.features.joins import JoinedTable
from ctr_features.features.trees import LARGEST_INPUT
from ctr_features.features.xgboost_settings import train_here
from ctr_features.job.conditions import Draw
from ctr_features.job.engine import TreeSample
from ctr_features.job.repeats import DIGEST_MASK, HOUR, HourMark
from ctr_features.job.storage import File
from ctr_features.job.timelines import Start
from ctr_features.local import counting
from ctr_features.local.chunks import Chunk
from ctr_features.local.grouping import grouped
from ctr_features.local.joins import read_joined
from ctr_features.local.log import LocalLog
from ctr_features.local.storage import LocalStorage
from ctr_features.local.summaries import Moments, summary
from ctr_features.local.threads import Workers
from ctr_features.local.timelines import Buckets, time_span
from ctr_features.model.cross_fitting import Digest, Tally
from ctr_features.model.history import Span, Timeline
from ctr_features.model.joins import joined_table_name, joined_table_names
from ctr_features.model.model import Model, list_names
from ctr_features.model.schema import Spec
from ctr_features.model.steps import Step
from ctr_features.model.tables import slots_in
from ctr_features.serving.factors import Factor
from ctr_features.serving.pairs import by_row
from ctr_features.serving.steps import BatchValues, Steps
from ctr_features.serving.tables import Tables, arrow_schema, table_bytes

_FEWEST_PART_ROWS, _MOST_PARTS = 200_000, 16  # of a saved table, whose parts are written side by side


class LocalPasses:
    """`folder` is for counts that outgrow the memory."""

    def __init__(self, spec: Spec, chunks: list[Chunk], workers: Workers, folder: str | None) -> None:
        self.spec, self.chunks, self.workers, self.folder = spec, chunks, workers, folder
        self.merges_old_events = True  # as a saved model has them
        self._table_parts: dict[str, list[pa.Table]] = defaultdict(list)
        self._joined: dict[str, pa.Table] = {}
        self._followed: set[str] = set()
        self._earlier: Tables | None = None
        self._earlier_span: Span | None = None

    def go_on_from(self, parent: Model, tables: Tables) -> None:
        self._earlier, self._earlier_span = tables, parent.span
        self._joined = {name: tables.named[name] for name in joined_table_names(parent.steps)}

    def totals(self) -> tuple[int, int]:
        return sum(chunk.size for chunk in self.chunks), sum(int(chunk.labels().sum()) for chunk in self.chunks)

    def span(self) -> Span:
        span = time_span(self.chunks, self.spec.input.time or "")
        assert span
        return span

    def hour_marks(self, digest: Digest) -> list[HourMark]:
        functions, time = Steps([digest], Tables({})), self.spec.input.time

        def of_chunk(chunk: Chunk) -> pa.Table:
            times = chunk[time].integers() if time else np.zeros(chunk.size, np.int64)
            digests = BatchValues(functions, chunk.get)[digest.name].integers() & DIGEST_MASK
            return _summed_by_hour(
                pa.table([times // HOUR, times, np.ones(chunk.size, np.int64), digests], HourMark._fields)
            )

        marks = _summed_by_hour(pa.concat_tables(self.workers.map(of_chunk, self.chunks)))
        return [HourMark(**each) for each in marks.to_pylist()]

    def add_table(self, table: JoinedTable, log: LocalLog) -> None:
        self._joined[joined_table_name(table.slot)] = read_joined(table, log)

    def count_values(self, steps: list[Step], requests: dict[int, CountValues]) -> dict[int, Counted]:
        self._keep(steps, [request.input for request in requests.values()])
        lists = list_names(self.spec.columns, steps)

        def count(slot: int) -> counting.CodedValues:
            name, figures = requests[slot].input, counting.COUNT_FIGURES
            parts: Iterable[pa.Table] = (counting.chunk_counts(c[name], c.labels(), name in lists) for c in self.chunks)
            if self._earlier:
                earlier = counting.earlier_counts(self._earlier_rows("values", slot), requests[slot])
                parts, figures = chain(earlier, map(counting.with_no_code, parts)), figures | {"code": "min"}
            groups = grouped(parts, ["value"], figures, self.folder)
            return counting.coded_values(groups, slot, requests[slot], self.spec.updatable)

        answers = list(self.workers.map(count, list(requests)))
        self._table_parts["values"] += [each.rows for each in answers]
        if self.spec.updatable:
            self._table_parts["rare_values"] += [each.rare_rows for each in answers]
        return {each.counted.slot: each.counted for each in answers}

    def count_clicks(self, steps: list[Step], requests: dict[int, CountClicks]) -> tuple[list[Clicks], int]:
        self._keep(steps, [name for each in requests.values() for name in (each.input, each.part, each.identity)])

        def tallies(request: CountClicks, slot: int | None) -> tuple[pa.Table, int, bool]:
            """A request's tallies or, with no slot, those of all the rows under one key."""

            def of_chunk(chunk: Chunk) -> pa.Table:
                keys = Factor.constant("", chunk.size) if slot is None else chunk[request.input]
                parts, identities = (chunk[name].integers() for name in (request.part, request.identity))
                return counting.chunk_tallies(keys, parts, identities, chunk.labels())

            parts: Iterable[pa.Table] = map(of_chunk, self.chunks)
            if self._earlier and slot is not None:
                parts = chain([counting.earlier_tallies(self._earlier_rows("tallies", slot))], parts)
            groups = grouped(parts, ["value", "part"], counting.TALLY_FIGURES, self.folder)
            return counting.tally_rows(
                groups, slot or 0, 0 if slot is None or self.spec.updatable else request.min_frequency
            )

        by_part = {request.part: request for request in requests.values()}
        totals = {part: tallies(request, None)[0].to_pylist()[0] for part, request in by_part.items()}
        answers, size = [], 0
        found = self.workers.map(lambda slot: tallies(requests[slot], slot), list(requests))
        for (slot, request), (table, most, is_undivided) in zip(requests.items(), found, strict=True):
            if self.spec.updatable:
                table, rare = counting.kept_and_rare_tallies(table, request.min_frequency)
                self._table_parts["rare_tallies"].append(rare)
            self._table_parts["tallies"].append(table)
            size += len(pc.list_flatten(table["parts"]))
            answers.append(Clicks(slot, [totals[request.part][name] for name in Tally._fields], most, is_undivided))
        return answers, size

    def summarise(self, steps: list[Step], requests: Sequence[Summarise], rows: int) -> list[Summary]:
        functions = self._functions(steps)

        def of_chunk(chunk: Chunk) -> list[Moments]:
            values = BatchValues(functions, chunk.get)
            for_quantiles, for_typical = (
                chunk.meets(Draw(self.spec.seed, "quantiles", size / rows)) for size in (QUANTILE_ROWS, TYPICAL_ROWS)
            )
            return [Moments.of(values[each.input], for_quantiles if each.buckets else for_typical) for each in requests]

        by_request = zip(*self.workers.map(of_chunk, self.chunks), strict=True)
        return [summary(moments, request.buckets) for request, moments in zip(requests, by_request, strict=True)]

    def train(self, steps: list[Step], request: Boost, sample: TreeSample) -> tuple[Any, int]:
        functions = self._functions(steps)
        chunks = list(self.workers.map(lambda chunk: chunk.meeting(sample.conditions), self.chunks))
        ends = np.cumsum([chunk.size for chunk in chunks])
        inputs = np.empty((ends[-1], len(request.inputs)), np.float32)

        def fill(number: int) -> None:
            chunk, tables, codes = chunks[number], [], []
            values = BatchValues(functions, chunk.get)
            for name in request.inputs:
                numbers = values[name].numbers().clip(-LARGEST_INPUT, LARGEST_INPUT)
                tables.append(numbers if request.missing is None else np.nan_to_num(numbers, nan=request.missing))
                codes.append(values[name].codes)
            inputs[ends[number] - chunk.size : ends[number]] = by_row(tables, codes, np.float32)

        list(self.workers.map(fill, [number for number, chunk in enumerate(chunks) if chunk.size]))
        return train_here(inputs, np.concatenate([chunk.labels() for chunk in chunks]), request.settings), 1

    def tables(self, steps: list[Step]) -> Tables:
        """The rows that these steps use."""
        for step in steps:
            if isinstance(step, Timeline) and step.name not in self._followed:
                self._follow(step, steps[: steps.index(step)])
        tables = {name: self._joined[name] for name in joined_table_names(steps)}
        for name, parts in self._table_parts.items():
            if slots := slots_in(name, steps):
                used = [part for part in parts if len(part) and part["slot"][0].as_py() in slots]
                tables[name] = pa.concat_tables([arrow_schema(name).empty_table(), *used])
        return Tables(tables)

    def write_tables(self, model: Model, folder: str) -> dict[str, list[File]]:
        def write(name: str, table: pa.Table, start: int, rows: int) -> File:
            return LocalStorage().write_blocks(f"{folder}/{name}/{start}", [table_bytes(table.slice(start, rows))])

        files = {}
        for name, table in self.tables(model.steps).named.items():
            rows = max(_FEWEST_PART_ROWS, len(table) // _MOST_PARTS + 1)
            files[name] = list(
                self.workers.map(partial(write, name, table, rows=rows), range(0, len(table) or 1, rows))
            )
        return files

    def release(self) -> None:
        self._table_parts.clear()

    def _earlier_rows(self, table: str, slot: int) -> pa.Table:
        assert self._earlier
        parts = [self._earlier.in_slot(name, slot).cast(arrow_schema(table)) for name in (table, f"rare_{table}")]
        return pa.concat_tables(parts)

    def _functions(self, steps: list[Step]) -> Steps:
        return Steps(steps, self.tables(steps))

    def _follow(self, step: Timeline, earlier: list[Step]) -> None:
        tables, name = self.tables(earlier), step.table or ""
        if self._earlier:
            tables.named[name] = self._earlier.named[name]
        newest = self.span().joined(self._earlier_span or self.span()).last if self.merges_old_events else None
        buckets = Buckets(step, Steps(earlier, tables), self.chunks, self.workers, self.folder)
        entries = buckets.follow(Start(has_saved=bool(self._earlier)), saves=True, newest=newest)
        self._table_parts[name] += entries
        self._followed.add(step.name)

    def _keep(self, steps: list[Step], names: Iterable[str]) -> None:
        """Computes these steps once, for the passes that then go through the chunks by one name at a time."""
        functions, wanted = self._functions(steps), list(dict.fromkeys(names))

        def keep(chunk: Chunk) -> None:
            values = BatchValues(functions, chunk.get)
            for name in wanted:
                if not chunk.has(name):
                    chunk.keep(name, values[name])

        list(self.workers.map(keep, self.chunks))


def _summed_by_hour(marks: pa.Table) -> pa.Table:
    sums = marks.group_by("hour", use_threads=False).aggregate([("last", "max"), ("rows", "sum"), ("checksum", "sum")])
    return sums.select(["hour", "last_max", "rows_sum", "checksum_sum"]).rename_columns(HourMark._fields)
