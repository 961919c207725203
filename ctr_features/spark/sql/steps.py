"""Each step in SQL. `model/steps.py` and its neighbours state the same in Python."""

import math
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, singledispatch

from pyspark.sql import DataFrame

from ctr_features.model.cross_fitting import ClickRate, Count, CrossFitted, Digest, RateSettings, Tally
from ctr_features.model.forest import Forest, Leaf, Score
from ctr_features.model.history import Figure, Frequent, LastClicks, Rate, Since, Totals
from ctr_features.model.joins import Join, Joined, joined_table_name
from ctr_features.model.lists import Cut, ItemCodes, Length, Occurrences
from ctr_features.model.lookups import RARE, Dictionary, Lookup
from ctr_features.model.schema import Column
from ctr_features.model.steps import (
    Bins,
    Cross,
    Fallback,
    Flag,
    LogSquared,
    Modulo,
    Scale,
    Step,
    Tags,
    TimePart,
    log_squared_edges,
)
from ctr_features.model.zones import LocalTime
from ctr_features.spark import sql
from ctr_features.spark.sql import tallies
from ctr_features.spark.sql.cells import SQL_TYPES
from ctr_features.spark.sql.joins import joined_row
from ctr_features.spark.sql.rows import Rows

TableFrames = Mapping[str, DataFrame]
Typed = tuple[str, str]  # SQL, and its type
_NO_ITEMS = "CAST(array() AS ARRAY<STRING>)"
_FEWEST_FOR_LOGARITHM = 16
_LISTED_LOGS = 256  # Spark's logarithm is slow, and most counts are small


class Values:
    """The SQL for any column or step over some rows, built when first asked for."""

    def __init__(self, rows: Rows, columns: Iterable[Column], steps: Iterable[Step], tables: TableFrames) -> None:
        self.rows, self.tables = rows, tables
        self.steps = {step.name: step for step in steps}
        self.kinds = {column.name: SQL_TYPES.get(column.type, "string") for column in columns}
        self.known = dict(rows.values)
        self.entries: dict[str, str] = {}  # by dictionary, a look-up that is null for a rare value
        self.leaf = cache(self._leaf)
        self.flag = cache(self._flag)
        self.filled = cache(self._filled)
        self.digest = cache(self._digest)
        self.code_table = cache(self._code_table)
        self.tally_table = cache(self._tally_table)
        self.log_rate = cache(self._log_rate)

    def __getitem__(self, name: str) -> str:
        if name not in self.known:
            expression, self.kinds[name] = _expression(self.steps[name], self)
            self.known[name] = self.rows.frame.let(expression, self.kinds[name])
        return self.known[name]

    def kind(self, name: str) -> str:
        self[name]
        return self.kinds[name]

    def text(self, name: str) -> str:
        return self[name] if self.kind(name) == "string" else f"coalesce(CAST({self[name]} AS STRING), '')"

    def joined(self, names: Iterable[str]) -> str:
        slash, bar = sql.literal("\\"), "'|'"
        texts = (f"replace({self.text(name)}, {slash}, repeat({slash}, 2))" for name in names)
        return sql.call("concat_ws", [bar, *(f"replace({text}, {bar}, concat({slash}, {bar}))" for text in texts)])

    def look_up(self, step: Lookup, table: Callable[[], DataFrame], kind: str) -> str:
        entry = self.rows.frame.look_up(table_key(str(step.slot), self.digest(step.inputs[0])), table, kind)
        self.entries.setdefault(step.name, entry)
        return entry

    def _digest(self, *names: str) -> str:
        """The 64-bit hash of some values. It stands for them in look-ups and flags, as texts are slow to copy."""
        return self.rows.frame.let(sql.call("xxhash64", map(self.text, names)), "bigint")

    def _flag(self, name: str) -> str:
        step = self.steps[name]
        assert isinstance(step, Flag)
        source, value = step.inputs[0], sql.literal(step.value)
        if self.kind(source) == "array<string>":
            return self.rows.frame.share(f"array_contains({self[source]}, {value})", "boolean")
        return self.rows.frame.share(f"({self.digest(source)} = xxhash64({value}))", "boolean")

    def _filled(self, name: str, kind: str, is_low: bool) -> str:
        """A tree's input, with a missing value below or above every threshold."""
        low, high = ("double('-inf')", "double('inf')") if kind == "double" else (f"{-(2**63)}L", f"{2**63 - 1}L")
        return self.rows.frame.share(f"coalesce({self[name]}, {low if is_low else high})", kind)

    def _slots(self, kind: type[Lookup]) -> DataFrame:
        return in_slots(self.tables[kind.table], (step.slot for step in self.steps.values() if isinstance(step, kind)))

    def _code_table(self) -> DataFrame:
        return self._slots(Dictionary).selectExpr(table_key(), "code")

    def _tally_table(self) -> DataFrame:
        [folds] = {step.folds for step in self.steps.values() if isinstance(step, CrossFitted)}
        return tallies.entries(self._slots(CrossFitted), table_key(), folds)

    def seen(self, step: CrossFitted) -> tuple[str, str]:
        entry = self.look_up(step, self.tally_table, tallies.ENTRY)
        return tallies.seen(self.rows.frame, entry, self[step.inputs[1]], step.folds)

    def _log_rate(self, totals: str, part: str, folds: int) -> str:
        return _log_rate(self, *tallies.seen(self.rows.frame, totals, self[part], folds))

    def _leaf(self, forest_name: str, number: int) -> str:
        forest = self.steps[forest_name]
        assert isinstance(forest, Forest)
        tree = forest.trees[number]

        def branch(node: int) -> str:
            if tree.left[node] < 0:
                return str(tree.leaves.index(node))
            left, right = branch(tree.left[node]), branch(tree.right[node])
            name, bound = forest.inputs[tree.input[node]], tree.threshold[node]
            if isinstance(self.steps.get(name), Flag) and 0 < bound <= 1:
                return f"IF({self.flag(name)}, {right}, {left})"
            kind = "double" if _needs_doubles(self.kind(name), bound) else "bigint"
            return f"IF({_is_below(self.filled(name, kind, tree.missing_left[node]), kind, bound)}, {left}, {right})"

        return self.rows.frame.let(branch(0), "int")


def in_slots(table: DataFrame, slots: Iterable[int]) -> DataFrame:
    return table.where(f"slot IN ({', '.join(map(str, slots))})")


def table_key(slot: str = "slot", digest: str = "xxhash64(value)") -> str:
    """The key that a look-up joins on. With no arguments, the key of a row of the table."""
    return f"({digest} ^ {slot})"


def by_slot(constants: Mapping[int, str | int], kind: str = "INT") -> str:
    """A constant that depends on a table row's slot."""
    listed = [constants.get(slot, 0) for slot in range(max(constants) + 1)]
    array = sql.texts(list(map(str, listed))) if isinstance(listed[-1], str) else sql.integers(map(int, listed), kind)
    return f"{array}[slot]"


def _balanced_sum(terms: Sequence[str]) -> str:
    half = len(terms) // 2
    return f"({_balanced_sum(terms[:half])} + {_balanced_sum(terms[half:])})" if half else terms[0]


def _needs_doubles(kind: str, bound: float) -> bool:
    return kind == "double" or abs(bound) >= 2**53


def _is_below(value: str, kind: str, bound: float) -> str:
    """`float(value) < bound`. Integers are compared as such where that is the same, as it is faster."""
    if _needs_doubles(kind, bound):
        return f"CAST({value} AS DOUBLE) < {sql.double(bound)}"
    return f"{value} < {math.ceil(bound)}{'L' if kind == 'bigint' else ''}"


def _bisect(value: str, kind: str, edges: Sequence[float], low: int, high: int) -> str:
    if low == high:
        return str(low)
    middle = (low + high) // 2
    below, above = _bisect(value, kind, edges, low, middle), _bisect(value, kind, edges, middle + 1, high)
    return f"IF({_is_below(value, kind, edges[middle])}, {below}, {above})"


@singledispatch
def _expression(step: Step, values: Values) -> Typed:
    """A step's SQL, and its type. Each kind of step registers its own below."""
    raise NotImplementedError(f"{type(step).__name__} has no SQL")


def _input(step: Step, values: Values) -> Typed:
    return values[step.inputs[0]], values.kind(step.inputs[0])


@_expression.register
def _(step: Dictionary, values: Values) -> Typed:
    return f"coalesce({values.look_up(step, values.code_table, 'int')}, {RARE})", "int"


@_expression.register
def _(step: Count, values: Values) -> Typed:
    count, _ = values.seen(step)
    return f"IF({count} >= {step.min_frequency}L, {count}, 0L)", "bigint"


@_expression.register
def _(step: ClickRate, values: Values) -> Typed:
    prior = values.log_rate(tallies.literal_entry(Tally(*step.totals), step.folds), step.inputs[1], step.folds)
    return _smoothed_rate(step, *values.seen(step), prior), "double"


@_expression.register
def _(step: Rate, values: Values) -> Typed:
    outcomes, clicks, *overall = map(values.__getitem__, step.inputs)
    return (
        f"IF({outcomes} IS NULL, NULL, {_smoothed_rate(step, outcomes, clicks, _log_rate(values, *overall))})",
        "double",
    )


def _log_rate(values: Values, count: str, clicks: str) -> str:
    return values.rows.frame.let(f"IF({count} > 0, ({clicks} + 0.5D) / ({count} + 1), NULL)", "double")


def _smoothed_rate(step: RateSettings, count: str, clicks: str, prior: str) -> str:
    smoothing = sql.double(step.smoothing)
    is_known = f"{count} >= {step.min_frequency}L AND {prior} IS NOT NULL"
    lift = f"IF({is_known}, ({clicks} + {smoothing}) / ({count} * {prior} + {smoothing}), 1D)"
    return lift if step.relative else f"IF({prior} IS NULL, NULL, least({lift} * {prior}, 1D))"


@_expression.register
def _(step: Totals, values: Values) -> Typed:
    return values.rows.timelines[step.name], "array<double>"


@_expression.register
def _(step: LastClicks, values: Values) -> Typed:
    return f"coalesce({values.rows.timelines[step.name]}, {_NO_ITEMS})", "array<string>"


@_expression.register
def _(step: Figure, values: Values) -> Typed:
    return f"get({values[step.inputs[0]]}, {step.position})", "double"


@_expression.register
def _(step: Since, values: Values) -> Typed:
    return " - ".join(map(values.__getitem__, step.inputs)), "double"


@_expression.register
def _(step: Frequent, values: Values) -> Typed:
    count, kind = _input(step, values)
    return f"IF({count} >= {step.min_frequency}L, {count}, 0D)", kind


@_expression.register
def _(step: Cut, values: Values) -> Typed:
    items, kind = _input(step, values)
    return (
        f"slice({items}, {f'greatest(size({items}) - {step.length}, 0) + 1' if step.keeps_last else 1}, {step.length})",
        kind,
    )


@_expression.register
def _(step: Length, values: Values) -> Typed:
    return f"size({values[step.inputs[0]]})", "int"


@_expression.register
def _(step: Occurrences, values: Values) -> Typed:
    items = values[step.inputs[0]]
    return f"size({items}) - size(array_remove({items}, {values.text(step.inputs[1])}))", "int"


@_expression.register
def _(step: ItemCodes, values: Values) -> Typed:
    """A join cannot reach inside a list, so each place is looked up by itself."""
    items = values[step.inputs[0]]
    keys = (table_key(str(step.slot), f"xxhash64(get({items}, {place}))") for place in range(step.length))
    codes = (f"coalesce({values.rows.frame.look_up(key, values.code_table, 'int')}, {RARE})" for key in keys)
    return f"slice({sql.call('array', codes)}, 1, size({items}))", "array<int>"


@_expression.register
def _(step: Join, values: Values) -> Typed:
    table, time = values.tables[joined_table_name(step.slot)], values[step.inputs[-1]]
    return joined_row(values.rows.frame, step, table, values.digest(*step.keys), time), "struct"


@_expression.register
def _(step: Joined, values: Values) -> Typed:
    value, kind = f"{values[step.inputs[0]]}.c{step.position}", SQL_TYPES.get(step.type, "string")
    missing = {"string": "''", "array<string>": _NO_ITEMS}.get(kind)
    return f"coalesce({value}, {missing})" if missing else value, kind


@_expression.register
def _(step: Digest, values: Values) -> Typed:
    hashed = (f"CAST({values[name]} AS BIGINT)" if values.kind(name) == "int" else values[name] for name in step.inputs)
    return sql.call("xxhash64", [f"{step.seed}L", *hashed]), "bigint"


@_expression.register
def _(step: Cross, values: Values) -> Typed:
    return values.joined(step.inputs), "string"


@_expression.register
def _(step: Fallback, values: Values) -> Typed:
    is_unknown = sql.among(values.text(step.inputs[0]), ["", *step.placeholders])
    others = f"concat('|', {values.joined(step.inputs[1:])})"
    return f"IF({is_unknown}, {others}, {values.joined(step.inputs[:1])})", "string"


@_expression.register
def _(step: Flag, values: Values) -> Typed:
    return f"IF({values.flag(step.name)}, 1, 0)", "int"


@_expression.register
def _(step: Leaf, values: Values) -> Typed:
    return values.leaf(step.inputs[0], step.tree), "int"


@_expression.register
def _(step: Score, values: Values) -> Typed:
    weights = enumerate(step.millionths)
    terms = [f"{sql.integers(each, 'BIGINT')}[{values.leaf(step.inputs[0], tree)}]" for tree, each in weights]
    return f"{_balanced_sum(terms)} / 1e6D", "double"


@_expression.register
def _(step: TimePart, values: Values) -> Typed:
    seconds, start, length = step.cycle
    return f"pmod(floor({values[step.inputs[0]]} / {seconds}D) + {start}, {length})", "bigint"


@_expression.register
def _(step: LocalTime, values: Values) -> Typed:
    time, kind = _input(step, values)
    return f"{time} + {sql.integers(step.offsets)}[{_bisect(time, kind, step.changes, 0, len(step.changes))}]", "bigint"


@_expression.register
def _(step: Scale, values: Values) -> Typed:
    value = values[step.inputs[0]]
    number = f"CAST({value} AS DOUBLE)"
    if step.log:
        number = f"ln({number})" if step.log == "log" else f"signum({number}) * log1p(abs({number}))"
    scaled = f"({number} - {sql.double(step.shift)}) * {sql.double(step.factor)}"
    return scaled if step.factor else f"IF({value} IS NULL, NULL, 0D)", "double"


@_expression.register
def _(step: Bins, values: Values) -> Typed:
    (value, kind), last = _input(step, values), len(step.edges)
    code = _by_logarithm(value, step.edges) or _bisect(value, kind, step.edges, 0, last)
    return f"IF({value} IS NULL, {last + 1}, {code})", "int"


def _by_logarithm(value: str, edges: Sequence[float]) -> str | None:
    """The bin in far less code, where the edges grow by a steady factor: the nearest edge, and one comparison."""
    if len(edges) < _FEWEST_FOR_LOGARITHM or edges[0] <= 0 or edges[-1] < 2 * edges[0]:
        return None
    start, per_edge = math.log(edges[0]), math.log(edges[-1] / edges[0]) / (len(edges) - 1)
    if not all(abs((math.log(edge) - start) / per_edge - place) < 0.4 for place, edge in enumerate(edges)):
        return None
    number, listed = f"CAST({value} AS DOUBLE)", f"CAST({sql.texts(list(map(repr, edges)))} AS ARRAY<DOUBLE>)"
    steps = f"(ln({number}) - {sql.double(start)}) / {sql.double(per_edge)}"
    nearest = f"CAST(least({steps} + 0.5D, {len(edges) - 1}D) AS INT)"
    return f"IF({number} < {sql.double(edges[0])}, 0, {nearest} + IF({number} < get({listed}, {nearest}), 0, 1))"


@_expression.register
def _(step: Modulo, values: Values) -> Typed:
    value, kind = _input(step, values)
    number = f"IF({value} = '', NULL, try_cast({value} AS DECIMAL(38, 0)))" if kind == "string" else value
    return f"coalesce(CAST(pmod({number}, {step.divisor}) AS INT), {step.divisor})", "int"


@_expression.register
def _(step: LogSquared, values: Values) -> Typed:
    return _log_squared(step, *_input(step, values)), "bigint"


@_expression.register
def _(step: Tags, values: Values) -> Typed:
    return f"transform({values[step.inputs[0]]}, item -> {_tag_code(step.values)})", "array<int>"


def _log_squared(step: LogSquared, value: str, kind: str) -> str:
    whole = f"floor({value})" if kind == "double" else value  # saturates at the ends of 64 bits
    small = sql.integers(map(step.function(), range(step.LOWEST, _LISTED_LOGS)), "BIGINT")
    nearest, edges = f"CAST(rint(pow(ln({whole}), 2)) AS INT)", sql.integers(log_squared_edges(), "BIGINT")
    large = f"{step.LAST_SMALL} + {nearest} - IF({whole} >= get({edges}, {nearest}), 0, 1)"
    branches = [
        (f"{value} IS NULL", "0L"),
        (f"{value} < {step.LOWEST}", whole if step.top is None else "1"),
        (f"{value} < {_LISTED_LOGS}", f"{small}[CAST({whole} - {step.LOWEST} AS INT)]"),
    ]
    return sql.case(branches, large if step.top is None else f"least({large}, {step.top})")


def _tag_code(values: Sequence[str]) -> str:
    """A hash table made of literals, as a join cannot reach inside a list. A bucket reads `0 HEX:code HEX:code`."""
    buckets = ["0"] * (len(values) + 1)
    for code, value in enumerate(values, 1):
        buckets[zlib.crc32(value.encode()) % len(buckets)] += f" {value.encode().hex().upper()}:{code}"
    bucket = f"{sql.texts(buckets)}[CAST(crc32(CAST(item AS BINARY)) % {len(buckets)} AS INT)]"
    return f"CAST(substring_index(substring_index({bucket}, concat(' ', hex(item), ':'), -1), ' ', 1) AS INT)"
