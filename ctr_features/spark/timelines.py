"""Gives rows their history. `sql/ledgers.py` answers their questions, and `blocks.py` brings the answers back."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce

from pyspark.sql import DataFrame

from ctr_features.job.timelines import Start
from ctr_features.model.history import Span, Timeline, Totals
from ctr_features.model.model import ancestors, timeline_levels
from ctr_features.model.schema import Spec
from ctr_features.model.steps import Step
from ctr_features.spark.blocks import BLOCK, POSITION, Blocks
from ctr_features.spark.plan.frame import Frame
from ctr_features.spark.plan.nodes import fresh_name
from ctr_features.spark.sql import ledgers
from ctr_features.spark.sql.rows import Rows
from ctr_features.spark.sql.steps import TableFrames, Values, in_slots

Keep = Callable[[DataFrame], DataFrame]  # makes a frame cheap to read again


class BlockRows:
    """Some typed rows in their blocks, with the timelines that they have followed so far."""

    def __init__(self, rows: Rows, position: str, blocks: Blocks, keep: Keep) -> None:
        self.blocks, self._keep = blocks, keep
        names, label = {name: fresh_name() for name in rows.values}, fresh_name()
        identity = POSITION if rows.identity == position else fresh_name()
        columns = {POSITION: position, identity: rows.identity, label: rows.signed_label}
        data = keep(blocks.placed(rows.frame.select(columns | {names[name]: rows.values[name] for name in names})))
        self._plain = self._followed = Rows(Frame(data), names, label, [], rows.ids, identity)

    def rows(self, with_history: bool = True) -> Rows:
        rows = self._followed if with_history else self._plain
        return replace(rows, frame=Frame(rows.frame.data))

    def has(self, step: Timeline) -> bool:
        return step.name in self._followed.timelines

    def span(self, time: str, until: int | None = None) -> Span | None:
        times = self._plain.frame.data.selectExpr(f"{self._plain.values[time]} AS time")
        times = times if until is None else times.where(f"time <= {until}L")
        [found] = times.selectExpr("min(time)", "max(time)", "count(1)").collect()
        return Span(*found) if found[-1] else None

    def keep_history(self) -> None:
        """For rows that several passes will read."""
        self._followed = replace(self._followed, frame=Frame(self._keep(self._followed.frame.data)))

    def add(self, answers: Sequence[tuple[Timeline, DataFrame]], values: Values) -> None:
        """`values` are over `rows()`."""
        kept = values.rows.frame.data.columns
        asked = {step.name: {fresh_name(): each for each in ledgers.question(step, values)} for step, _ in answers}
        data = values.rows.frame.select(
            {name: name for name in kept} | {n: e for q in asked.values() for n, e in q.items()}
        )
        names = {step.name: fresh_name() for step, _ in answers}
        for step, found in answers:
            keys = list(asked[step.name])
            data = self.blocks.joined(data, found.toDF(BLOCK, *keys, names[step.name]), keys, isinstance(step, Totals))
        data = self.blocks.in_order(data.select(*kept, *names.values()))
        self._followed = replace(self._followed, frame=Frame(data), timelines=self._followed.timelines | names)


class Timelines:
    """The timelines among some steps."""

    def __init__(self, spec: Spec, steps: list[Step], tables: TableFrames) -> None:
        self.spec, self.steps, self.tables = spec, steps, tables
        self._levels = timeline_levels(steps)

    def span(self, part: BlockRows, until: int) -> Span | None:
        return part.span(self.spec.input.time or "", until)

    def follow(self, parts: Sequence[BlockRows], start: Start) -> None:
        for level in self._levels:
            asking = {k: [step for step in level if not part.has(step)] for k, part in enumerate(parts)}
            wanted = [step for step in level if any(step in steps for steps in asking.values())]
            events = {step.name: [self._events(part, step, start.new_from) for part in parts] for step in wanted}
            for number, steps in asking.items():
                answers = []
                for step in steps:
                    saved = self._saved(step, start)
                    others = [each for k, each in enumerate(events[step.name]) if k != number]
                    tasks = sum(part.blocks.count for part in parts)
                    answers.append((step, ledgers.answers(step, events[step.name][number], others, saved, tasks)))
                if answers:
                    parts[number].add(answers, self._values(parts[number].rows()))

    def saved_tables(self, part: BlockRows, start: Start, newest: int) -> dict[str, DataFrame]:
        if len(self._levels) > 1:
            self.follow([part], start)
        tables: dict[str, list[DataFrame]] = {}
        for step in (step for level in self._levels for step in level):
            entries = ledgers.saved_entries(step, self._events(part, step, None), self._saved(step, start), newest)
            tables.setdefault(step.table or "", []).append(entries)
        return {name: reduce(DataFrame.union, parts) for name, parts in tables.items()}

    def are_behind(self, names: Sequence[str]) -> bool:
        needed = ancestors(self.steps, names)
        return any(step.name in needed for level in self._levels for step in level)

    def _saved(self, step: Timeline, start: Start) -> list[DataFrame]:
        return [in_slots(self.tables[step.table or ""], [step.slot])] if start.has_saved else []

    def _events(self, part: BlockRows, step: Timeline, new_from: int | None) -> DataFrame:
        return ledgers.events(step, self._values(part.rows(self.are_behind(step.inputs))), new_from)

    def _values(self, rows: Rows) -> Values:
        return Values(rows, self.spec.columns, self.steps, self.tables)
