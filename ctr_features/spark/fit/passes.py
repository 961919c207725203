"""The passes of a fit, in Spark."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from ctr_features.features.base import Boost, Clicks, CountClicks, Counted, CountValues, Summarise, Summary
from ctr_features.features.joins import JoinedTable
from ctr_features.job.engine import TreeSample
from ctr_features.job.repeats import DIGEST_MASK, HOUR, HourMark
from ctr_features.job.storage import File
from ctr_features.job.timelines import Start
from ctr_features.model.cross_fitting import Digest
from ctr_features.model.history import Span, Timeline
from ctr_features.model.joins import joined_table_name, joined_table_names
from ctr_features.model.model import Model, list_names
from ctr_features.model.schema import Spec
from ctr_features.model.steps import Step
from ctr_features.model.tables import SCHEMAS, slots_in
from ctr_features.spark.fit import boosting
from ctr_features.spark.fit.counting import count_clicks, count_values
from ctr_features.spark.fit.joins import check_joined_rows, joined_rows
from ctr_features.spark.fit.summaries import summarise
from ctr_features.spark.read.log import SparkLog
from ctr_features.spark.read.scan_stats import RowCheck
from ctr_features.spark.sql.rows import Rows
from ctr_features.spark.sql.steps import TableFrames, Values, in_slots
from ctr_features.spark.tables import write_tables
from ctr_features.spark.timelines import BlockRows, Timelines


class SparkPasses:
    """With a `row_check`, the first pass reads that check's rows, and checks them as it counts."""

    def __init__(
        self,
        spec: Spec,
        rows: Callable[[], Rows],
        in_blocks: Callable[[], BlockRows],
        row_check: RowCheck | None,
        note: Callable[[str], None],
    ) -> None:
        self.spec, self.rows, self.in_blocks, self.row_check, self.note = spec, rows, in_blocks, row_check, note
        self._span: Span | None = None
        self._joined: dict[str, DataFrame] = {}
        self._table_parts: dict[str, list[DataFrame]] = defaultdict(list)
        self._totals: tuple[int, int] | None = None
        self._earlier: dict[str, DataFrame] = {}
        self._kept: list[DataFrame] = []

    def go_on_from(self, parent: Model, tables: TableFrames) -> None:
        self._earlier = dict(tables)
        self._joined = {name: tables[name] for name in joined_table_names(parent.steps)}

    def count_values(self, steps: list[Step], requests: dict[int, CountValues]) -> dict[int, Counted]:
        lists = list_names(self.spec.columns, steps)
        counted: dict[int, Counted] = {}
        for are_lists in False, True:
            batch = {slot: request for slot, request in requests.items() if (request.input in lists) == are_lists}
            if batch or not self._totals:
                counted |= self._count(steps, batch, are_lists)
        return counted

    def totals(self) -> tuple[int, int]:
        assert self._totals
        return self._totals

    def span(self) -> Span:
        self._span = self.in_blocks().span(self.spec.input.time or "")
        assert self._span
        return self._span

    def hour_marks(self, digest: Digest) -> list[HourMark]:
        values, time = Values(self._rows([], []), self.spec.columns, [digest], {}), self.spec.input.time
        rows = values.rows.frame.select({"time": values[time] if time else "0L", "digest": values[digest.name]})
        figures = map(F.expr, ["max(time)", "count(1)", f"sum(digest & {DIGEST_MASK})"])
        marks = rows.groupBy(F.expr(f"floor(time / {HOUR}D)")).agg(*figures)
        return [HourMark(*each) for each in marks.collect()]

    def add_table(self, table: JoinedTable, log: SparkLog) -> None:
        self.add_rows(table, joined_rows(table, log.rows()).persist(), log.source)

    def add_rows(self, table: JoinedTable, rows: DataFrame, source: str) -> None:
        """`rows` are a table's `joined_rows`."""
        self._joined[joined_table_name(table.slot)] = rows
        check_joined_rows(table, rows, source)

    def summarise(self, steps: list[Step], requests: Sequence[Summarise], rows: int) -> list[Summary]:
        values = self._values(self._rows(steps, [request.input for request in requests]), steps)
        return summarise(values, requests, rows, self.spec.seed)

    def count_clicks(self, steps: list[Step], requests: dict[int, CountClicks]) -> tuple[list[Clicks], int]:
        rows = self._rows(steps, [request.input for request in requests.values()])
        earlier = self._earlier_rows("tallies", requests)
        table, size, answers = count_clicks(self._values(rows, steps), requests, earlier, self.spec.updatable)
        self._kept.append(table)
        self._table_parts["tallies"].append(table.where("is_kept"))
        if self.spec.updatable:
            self._table_parts["rare_tallies"].append(table.where("NOT is_kept"))
        return answers, size

    def train(self, steps: list[Step], request: Boost, sample: TreeSample) -> tuple[Any, int]:
        values = self._values(self._rows(steps, request.inputs).meeting(sample.conditions), steps)
        return boosting.train(values, request, sample.expected_rows, self.note)

    def tables(self, steps: list[Step]) -> dict[str, DataFrame]:
        """The rows that these steps look up."""
        tables = {name: self._joined[name].drop("spelled") for name in joined_table_names(steps)}
        for name, parts in self._table_parts.items():
            if slots := slots_in(name, steps):
                tables[name] = in_slots(reduce(DataFrame.union, (part.select(*SCHEMAS[name]) for part in parts)), slots)
        return tables

    def saved_tables(self, model: Model) -> dict[str, DataFrame]:
        tables = self.tables(model.steps)
        if model.span:
            timelines = Timelines(model, model.steps, self._earlier | tables)
            tables |= timelines.saved_tables(self.in_blocks(), self._start, model.span.last)
        return tables

    def write_tables(self, model: Model, folder: str) -> dict[str, list[File]]:
        return write_tables(self.saved_tables(model), folder)

    def release(self) -> None:
        for kept in reversed([*self._kept, *self._joined.values()]):
            kept.unpersist()

    @property
    def _start(self) -> Start:
        return Start(has_saved=bool(self._earlier))

    def _earlier_rows(self, table: str, slots: Iterable[int]) -> DataFrame | None:
        if not (slots and table in self._earlier):
            return None
        return in_slots(self._earlier[table].union(self._earlier[f"rare_{table}"]), slots)

    def _rows(self, steps: list[Step], wanted: Sequence[str]) -> Rows:
        """The training rows, with their history if the wanted values need it."""
        if not self._span:
            return self.rows()
        part, timelines = self.in_blocks(), Timelines(self.spec, steps, self._earlier | self.tables(steps))
        needs_history = timelines.are_behind(wanted)
        if needs_history and not all(part.has(step) for step in steps if isinstance(step, Timeline)):
            timelines.follow([part], self._start)
            part.keep_history()
        return part.rows(needs_history)

    def _values(self, rows: Rows, steps: list[Step]) -> Values:
        return Values(rows, self.spec.columns, steps, self.tables(steps))

    def _count(self, steps: list[Step], requests: dict[int, CountValues], are_lists: bool) -> dict[int, Counted]:
        check, self.row_check = self.row_check, None
        note = check.note if check else None if self._totals else "'row'"
        rows = check.rows if check else self._rows(steps, [request.input for request in requests.values()])
        earlier = self._earlier_rows("values", requests)
        counts = count_values(self._values(rows, steps), requests, are_lists, note, earlier, self.spec.updatable)
        self._kept += counts.kept
        if check and not check.accept(counts.notes):
            for kept in reversed(counts.kept):
                kept.unpersist()
            return self._count(steps, requests, are_lists)
        self._table_parts["values"].append(counts.table)
        if counts.rare:
            self._table_parts["rare_values"].append(counts.rare)
        if note:
            self._totals = sum(rows for _, rows in counts.notes), counts.clicks
        return counts.counted
