"""What a format is, and the pieces that formats share. Each piece stands in Python and in SQL, side by side."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol

from ctr_features import sql
from ctr_features.model.fields import ONE, Field, Pair
from ctr_features.model.model import Model

PAIRS = "array<struct<i: int, v: bigint>>"


class Spelling(NamedTuple):
    """A token is `{prefix}{index + shift}`, then `:{value}` if it has one."""

    prefix: str
    shift: int
    has_value: bool = True

    def token(self, index: int, value: int = ONE) -> str:
        return f"{self.prefix}{index + self.shift}" + (f":{printed(value)}" if self.has_value else "")

    def tokens(self, pairs: Iterable[Pair]) -> str:
        return "".join([self.token(index, value) for index, value in pairs])

    def token_sql(self, index: str, value: str | None = None) -> str:
        tail = "''" if not self.has_value else f"':', {printed_sql(value)}" if value else "':1'"
        return f"concat({sql.literal(self.prefix)}, CAST({index} + {self.shift} AS STRING), {tail})"

    def tokens_sql(self, pairs: str) -> str:
        return f"array_join(transform({pairs}, p -> {self.token_sql('p.i', 'p.v')}), '')"


class RowSql(Protocol):
    """A row's fields, as SQL."""

    def let(self, expression: str, kind: str) -> str:
        """A name for an expression, so that it is evaluated once."""

    def concat(self, pieces: Iterable[str]) -> str:
        """Texts, none of them null, joined."""

    def refusal(self, reason: str) -> str:
        """Fails the job, and names the row."""

    def index(self, field: Field) -> str:
        """The index of a field that is not a bag."""

    def value(self, field: Field) -> str:
        """Its value, in millionths."""

    def pairs(self, field: Field) -> str:
        """Any field's (i, v) structs."""

    def tokens(self, field: Field, spelling: Spelling) -> str:
        """Any field's text."""


class Outline(Protocol):
    """What is known of a field before the fit."""

    @property
    def name(self) -> str: ...
    @property
    def group(self) -> str: ...
    @property
    def has_values(self) -> bool: ...


class Token(NamedTuple):
    text: str
    group: str
    index: int  # type: ignore[assignment]  # in the group
    position: int | None = None  # of its field, if the format says


class OutputColumn(NamedTuple):
    name: str
    sql: str
    is_vector: bool = False  # then `sql` gives the vector's JSON


@dataclass(frozen=True)
class Format:
    model: Model
    extension: ClassVar[str]

    @staticmethod
    def check(fields: Sequence[Outline], ids: Sequence[str]) -> None:
        """Refuse fields that the format cannot hold."""

    def columns(self, row: RowSql, label: str) -> list[OutputColumn]:
        raise NotImplementedError

    def side_files(self) -> dict[str, str]:
        return {}

    def group(self, name: str) -> list[Field]:
        return [field for field in self.model.fields if field.group == name]


class TextFormat(Format):
    def columns(self, row: RowSql, label: str) -> list[OutputColumn]:
        return [OutputColumn("line", self.line_sql(row, label))]

    def line_sql(self, row: RowSql, label: str) -> str:
        raise NotImplementedError

    def piece(self, position: int, pairs: Sequence[Pair]) -> Any:
        """What `line` needs of one field. Serving keeps the pieces of common values."""
        return pairs

    def line(self, pieces: Sequence[Any], label: int | None) -> str:
        raise NotImplementedError

    def group_pairs(self, pieces: Sequence[Sequence[Pair]], name: str) -> list[Pair]:
        fields = self.model.fields
        return [pair for field, pairs in zip(fields, pieces, strict=True) if field.group == name for pair in pairs]

    def read_line(self, line: str) -> list[Token]:
        raise NotImplementedError

    def read_index(self, index: int) -> list[Token]:
        """What one index, as the format writes it, can be."""
        raise NotImplementedError

    def locate(self, index: int) -> tuple[str, int]:
        """An index into the whole row, as a group and an index in it."""
        starts = self.model.group_starts
        group = max((name for name in starts if starts[name] <= max(index, 0)), key=starts.__getitem__)
        return group, index - starts[group]


def printed(value: int) -> str:
    whole, part = divmod(abs(value), ONE)
    return f"{'-' if value < 0 else ''}{whole}.{part:06d}" if part else str(value // ONE)


def printed_sql(value: str) -> str:
    fraction = f"CAST(CAST({value} AS DECIMAL(19, 0)) * 0.000001BD AS STRING)"
    return f"IF({value} % {ONE} = 0, CAST({value} DIV {ONE} AS STRING), {fraction})"


def label_sql(label: str) -> str:
    return f"IF({label} = 1, '1', '0')"


class VectorSql(NamedTuple):
    """A group's vector as `pairs` or, where those are null, as `indices` whose values are all 1, which is faster."""

    pairs: str
    indices: str


def vector_sql(row: RowSql, fields: list[Field], shift: int = 0) -> VectorSql:
    """As `model.fields.vector`. `shift` is added to `indices` alone."""
    is_dense = fields[0].indexing == "dense"  # then the ranges are in order, and do not overlap
    if any(field.has_values for field in fields):
        pairs = sql.call("concat", map(row.pairs, fields))
        return VectorSql(row.let(pairs, PAIRS) if is_dense else summed_sql(row, pairs), "array(0)")
    # Spark sorts faster when it knows that nothing is null.
    indices = sql.call("array", (f"coalesce({row.index(field)} + {shift}, 0)" for field in fields))
    if is_dense:
        return VectorSql(f"CAST(NULL AS {PAIRS})", indices)
    indices = row.let(f"sort_array({indices})", "array<int>")
    gaps = [f"{indices}[{k}] - {indices}[{k - 1}]" for k in range(1, len(fields))]
    repeats = row.let(f"{sql.call('least', ['1', '1', *gaps])} = 0", "boolean")
    pairs = f"transform({indices}, i -> named_struct('i', i - {shift}, 'v', {ONE}L))"
    return VectorSql(summed_sql(row, f"IF({repeats}, {pairs}, NULL)"), indices)


def summed_sql(row: RowSql, pairs: str) -> str:
    """Pairs sorted by index, with each run of one index summed."""
    pairs = row.let(f"sort_array({pairs})", PAIRS)
    starts = f"filter(transform({pairs}, (p, j) -> IF(p.i <=> get({pairs}, j - 1).i, -1, j)), j -> j >= 0)"
    starts = row.let(starts, "array<int>")
    run = f"slice({pairs}, j + 1, coalesce(get({starts}, k + 1), size({pairs})) - j)"
    total = f"aggregate({run}, 0L, (total, p) -> total + p.v)"
    return row.let(f"transform({starts}, (j, k) -> named_struct('i', {pairs}[j].i, 'v', {total}))", PAIRS)


def run_of_tokens_sql(row: RowSql, fields: list[Field], spelling: Spelling, starts_bare: bool) -> list[str]:
    """The fields' tokens in order. With `starts_bare` there is no space before the first."""
    if starts_bare and fields[0].is_bag:  # it may be empty
        return [f"ltrim({sql.call('concat', run_of_tokens_sql(row, fields, spelling, False))})"]
    first = spelling._replace(prefix="") if starts_bare else spelling
    return [row.tokens(fields[0], first), *(row.tokens(field, spelling) for field in fields[1:])]


def vector_text_sql(row: RowSql, fields: list[Field], shift: int, starts_bare: bool = False) -> list[str]:
    """The pieces of a group's ` index:value` tokens."""
    spelling = Spelling(" ", shift)
    if fields[0].indexing == "dense":
        return run_of_tokens_sql(row, fields, spelling, starts_bare)
    pairs, indices = vector_sql(row, fields, shift)
    plain = f"concat(' ', concat_ws(':1 ', CAST({indices} AS ARRAY<STRING>)), ':1')"
    text = f"IF({pairs} IS NULL, {plain}, {spelling.tokens_sql(pairs)})"
    return [f"ltrim({text})" if starts_bare else text]
