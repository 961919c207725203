"""Gives rows their history. `sql/ledgers.py` answers their questions, and `blocks.py` brings the answers back."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from ctr_features.job.timelines import Start
from ctr_features.model.history import Span, Timeline, Totals
from ctr_features.model.model import ancestors, timeline_levels
from ctr_features.model.schema import Spec
from ctr_features.model.steps import Step
from ctr_features.spark.blocks import BLOCK, MOST_HASH_JOINS, POSITION, Blocks
from ctr_features.spark.plan.frame import Frame
from ctr_features.spark.plan.nodes import fresh_name
from ctr_features.spark.sql import ledgers
from ctr_features.spark.sql.rows import Rows
from ctr_features.spark.sql.steps import TableFrames, Values, in_slots

Keep = Callable[[DataFrame], DataFrame]  # makes a frame cheap to read again
Bundle = list[Timeline]  # steps that differ in their keys alone, and are worked out together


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

    def add(self, answers: Sequence[tuple[Bundle, DataFrame]], values: Values) -> None:
        """`values` are over `rows()`."""
        kept = values.rows.frame.data.columns
        questions = {}
        for bundle, _ in answers:
            key, cut_off = ledgers.question(bundle[0], values)
            key = ledgers.keys(bundle, values) if len(bundle) > 1 else key
            questions[fresh_name()] = {fresh_name(): key, fresh_name(): cut_off}
        columns = {name: each for question in questions.values() for name, each in question.items()}
        data = asking = values.rows.frame.select({name: name for name in kept} | columns)
        timelines = dict(self._followed.timelines)
        for ([step, *alike], found), (name, question) in zip(answers, questions.items(), strict=True):
            found = found.toDF(BLOCK, *question, name)
            if alike:
                data = self.blocks.joined(data, self._gathered(asking, found), [POSITION], by_hash=False)
                timelines |= {each.name: f"{name}[{place}]" for place, each in enumerate([step, *alike])}
            else:
                by_hash = isinstance(step, Totals) and len(timelines) < MOST_HASH_JOINS
                data = self.blocks.joined(data, found, list(question), by_hash)
                timelines[step.name] = name
        data = self.blocks.in_order(data.select(*kept, *questions))
        self._followed = replace(self._followed, frame=Frame(data), timelines=timelines)

    def _gathered(self, asking: DataFrame, found: DataFrame) -> DataFrame:
        """Each row's answers to its list of keys, as a list."""
        _, key, cut_off, answer = found.columns
        one_by_one = asking.selectExpr(BLOCK, POSITION, cut_off, f"posexplode({key}) AS (place, {key})")
        answered = self.blocks.joined(one_by_one, found, [key, cut_off], by_hash=False)
        listed = F.expr(f"sort_array(collect_list(struct(place, {answer}))).{answer}")
        return answered.groupBy(BLOCK, POSITION).agg(listed.alias(answer))


def _bundles(level: Sequence[Timeline]) -> list[Bundle]:
    """A join for each step is the fastest for a few, but for many, plans grow too slow and too deep."""
    alike: dict[str, Bundle] = {}
    for step in level:
        shape = replace(step, name="", slot=0, inputs=step.inputs[: step.first_key])
        alike.setdefault(repr(shape) if isinstance(step, Totals) else step.name, []).append(step)
    many = [steps for steps in alike.values() if len(steps) > MOST_HASH_JOINS]
    return [[step] for steps in alike.values() if steps not in many for step in steps] + many


class Timelines:
    """The timelines among some steps."""

    def __init__(self, spec: Spec, steps: list[Step], tables: TableFrames) -> None:
        self.spec, self.steps, self.tables = spec, steps, tables
        self._levels = list(map(_bundles, timeline_levels(steps)))

    def span(self, part: BlockRows, until: int) -> Span | None:
        return part.span(self.spec.input.time or "", until)

    def follow(self, parts: Sequence[BlockRows], start: Start) -> None:
        for level in self._levels:
            asking = [[bundle for bundle in level if not part.has(bundle[0])] for part in parts]
            wanted = [bundle for bundle in level if any(bundle in bundles for bundles in asking)]
            events = {each[0].name: [self._events(part, each, start.new_from) for part in parts] for each in wanted}
            tasks = sum(part.blocks.count for part in parts)
            for number, (part, bundles) in enumerate(zip(parts, asking, strict=True)):
                answers = []
                for bundle in bundles:
                    others = list(events[bundle[0].name])
                    own = others.pop(number)
                    answers.append((bundle, ledgers.answers(bundle[0], own, others, self._saved(bundle, start), tasks)))
                if answers:
                    part.add(answers, self._values(part.rows()))

    def saved_tables(self, part: BlockRows, start: Start, newest: int) -> dict[str, DataFrame]:
        if len(self._levels) > 1:
            self.follow([part], start)
        tables: dict[str, list[DataFrame]] = {}
        for bundle in (bundle for level in self._levels for bundle in level):
            events, saved = self._events(part, bundle, None), self._saved(bundle, start)
            tables.setdefault(bundle[0].table or "", []).append(ledgers.saved_entries(bundle[0], events, saved, newest))
        return {name: reduce(DataFrame.union, parts) for name, parts in tables.items()}

    def are_behind(self, names: Sequence[str]) -> bool:
        needed = ancestors(self.steps, names)
        return any(step.name in needed for level in self._levels for bundle in level for step in bundle)

    def _saved(self, bundle: Bundle, start: Start) -> list[DataFrame]:
        slots = [step.slot for step in bundle]
        return [ledgers.flipped(in_slots(self.tables[bundle[0].table or ""], slots))] if start.has_saved else []

    def _events(self, part: BlockRows, bundle: Bundle, new_from: int | None) -> DataFrame:
        with_history = self.are_behind([name for step in bundle for name in step.inputs])
        return ledgers.events(bundle, self._values(part.rows(with_history)), new_from)

    def _values(self, rows: Rows) -> Values:
        return Values(rows, self.spec.columns, self.steps, self.tables)
