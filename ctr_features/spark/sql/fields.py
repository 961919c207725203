"""Each field's indices, values and tokens in SQL. `model/fields.py` states the same in Python.

Codes and dictionary values are known after the fit, so their finished tokens sit in a literal or in
the broadcast table. Only ids, crosses and very unusual numbers are hashed row by row.
"""

from functools import cache, partial
from operator import attrgetter
from typing import NamedTuple

from pyspark.sql import DataFrame

from ctr_features.formats.base import TokenFormat
from ctr_features.model.fields import LARGEST_VALUE, ONE, Field
from ctr_features.model.lookups import RARE, Dictionary
from ctr_features.model.model import Model
from ctr_features.model.steps import Coded, LogSquared
from ctr_features.spark import sql
from ctr_features.spark.sql.pairs import PAIRS, summed, token_sql, tokens_sql
from ctr_features.spark.sql.rows import Rows
from ctr_features.spark.sql.searching import last_at_most
from ctr_features.spark.sql.steps import TableFrames, Values, by_slot, in_slots, table_key

_MOST_LITERAL_TOKENS = 4096


class Fields:
    def __init__(self, model: Model, tables: TableFrames, rows: Rows) -> None:
        self.model = model
        self.values = Values(rows, model.columns, model.steps, tables)
        self.frame, self.let = rows.frame, rows.frame.let
        self._entry_table = cache(partial(_EntryTable, tables))
        self._pairs: dict[str, str] = {}

    def index(self, field: Field) -> str:
        if isinstance(step := self.model.coded_step(field), Dictionary):
            return f"coalesce({self._entry(field, step, None)}, {field.code_index(RARE)})"
        if field.form == "number":
            return str(field.code_index(0))
        if field.form == "key" and field.indexing == "dense":
            return _in_own_range(self.values.digest(*field.inputs), field)
        if field.form == "key":
            return self.let(self._key_index(field, self.values.text(field.inputs[0])), "int")
        return self._code_index(field, self.values[field.inputs[0]])

    def value(self, field: Field) -> str:
        if field.form != "number":
            return f"{ONE}L"
        number = f"coalesce({self.values[field.inputs[0]]}, 0D)"
        clamped = f"greatest({sql.double(-LARGEST_VALUE)}, least({number}, {sql.double(LARGEST_VALUE)}))"
        return self.let(f"floor({clamped} * {ONE}D + 0.5D)", "bigint")

    def pairs(self, field: Field) -> str:
        if field.name not in self._pairs:
            self._pairs[field.name] = (
                self._bag(field)
                if field.is_bag
                else f"array(named_struct('i', {self.index(field)}, 'v', {self.value(field)}))"
            )
        return self._pairs[field.name]

    def tokens(self, field: Field, form: TokenFormat) -> str:
        step = self.model.coded_step(field)
        if field.is_bag:
            return tokens_sql(form, self.pairs(field))
        if isinstance(step, Dictionary):
            return f"coalesce({self._entry(field, step, form)}, {sql.literal(form.token(field.code_index(0)))})"
        if step is None or step.size > _MOST_LITERAL_TOKENS:
            return token_sql(form, self.index(field), self.value(field) if field.has_values else None)
        code, known = self.values[step.name], len(field.hashed_codes) or step.size
        tokens = sql.texts([form.token(field.code_index(each)) for each in range(known)])
        return _by_code(tokens, known, step, code, token_sql(form, self._hashed_code(field, step, code)))

    def _key_index(self, field: Field, text: str) -> str:
        if field.indexing == "dense":
            return _in_own_range(f"xxhash64({text})", field)
        return _hashed(f"concat({sql.literal(f'{field.name}-')}, {text})", field)

    def _code_index(self, field: Field, code: str) -> str:
        step = self.model.coded_step(field)
        if field.stretches:
            return _stretched(code, {0: field}, "0")
        if field.indexing == "dense" or step is None:
            return f"CAST({code} + {field.offset} AS INT)"
        known = field.hashed_codes
        return _by_code(sql.integers(known), len(known), step, code, self._hashed_code(field, step, code))

    def _hashed_code(self, field: Field, step: Coded, code: str) -> str:
        text = f"CAST({code} AS STRING)"
        if isinstance(step, LogSquared):
            text = f"IF({code} < 0, concat('SP', {text}), CAST({code} - {step.LAST_SMALL} AS STRING))"
        return self._key_index(field, text)

    def _bag(self, field: Field) -> str:
        index = self._key_index(field, "item") if field.form == "key" else self._code_index(field, "item")
        if field.length:
            return f"transform({self.values[field.inputs[0]]}, item -> named_struct('i', {index}, 'v', {ONE}L))"
        ones = f"transform({self.values[field.inputs[0]]}, item -> named_struct('i', {index}, 'v', 1L))"
        counts = summed(self.frame, ones)
        norm = self.let(f"sqrt(aggregate({counts}, 0L, (total, p) -> total + p.v * p.v))", "double")
        value = f"floor(CAST(p.v AS DOUBLE) / {norm} * {ONE}D + 0.5D)"
        return self.let(f"transform({counts}, p -> named_struct('i', p.i, 'v', {value}))", PAIRS)

    def _entry(self, field: Field, step: Dictionary, form: TokenFormat | None) -> str:
        """Looks up a kept value's token or, if `form` is None, its index."""
        table = self._entry_table(form and form.has_value)
        table.members[step.slot] = _Member(field, step, form or TokenFormat("", 0))
        return self.values.look_up(step, table.build, "string" if form else "int")


class _Member(NamedTuple):
    field: Field
    step: Dictionary
    form: TokenFormat


class _EntryTable:
    """One table for all dictionaries. It holds indices or, unless `has_value` is None, tokens."""

    def __init__(self, tables: TableFrames, has_value: bool | None) -> None:
        self.tables, self.has_value = tables, has_value
        self.members: dict[int, _Member] = {}  # by slot
        self.build = cache(self._build)  # only once every field has joined

    def _build(self) -> DataFrame:
        some_field = next(iter(self.members.values())).field
        entry = f"code + {self._each('field.offset')}"
        if any(member.field.stretches for member in self.members.values()):
            entry = _stretched("code", {slot: member.field for slot, member in self.members.items()}, "slot")
        if some_field.indexing != "dense":
            is_folded = f"code >= {self._each('step.codes.first_folded')} AND code < {self._each('step.first_value')}"
            ending = f"IF({is_folded}, concat('less', count), concat('-', value))"
            entry = _hashed(f"concat({self._each('field.name')}, {ending})", some_field)
        if self.has_value is not None:
            number = f"CAST({entry} + {self._each('form.shift')} AS STRING)"
            entry = f"concat({self._each('form.prefix')}, {number}, '{':1' * self.has_value}')"
        rows = in_slots(self.tables["values"], self.members)
        return rows.selectExpr(table_key(), entry)

    def _each(self, attribute: str) -> str:
        return by_slot({slot: attrgetter(attribute)(member) for slot, member in self.members.items()})


def kept_indices(model: Model, tables: TableFrames, group: str) -> DataFrame | None:
    """The `index` of each value that a hashed group's dictionaries keep. None if it has no dictionary."""
    steps = [(field, model.coded_step(field)) for field in model.fields if field.group == group]
    if not (members := {step.slot: (field, step) for field, step in steps if isinstance(step, Dictionary)}):
        return None
    first_value = by_slot({slot: step.first_value for slot, (_, step) in members.items()})
    name = by_slot({slot: field.name for slot, (field, _) in members.items()})
    index = _hashed(f"concat({name}, '-', value)", steps[0][0])
    return in_slots(tables["values"], members).where(f"code >= {first_value}").selectExpr(f"{index} AS index")


def _stretched(code: str, fields: dict[int, Field], which: str) -> str:
    """`Field.code_index`, where updates have added stretches. `which` picks one of the fields."""
    stretches = [
        ((number << 32) + first, index - first)
        for number, field in sorted(fields.items())
        for first, index in ([0, field.offset], *field.stretches)
    ]
    firsts, shifts = (sql.integers(each, "BIGINT") for each in zip(*stretches, strict=True))
    place = last_at_most(firsts, f"{which} * {2**32}L + {code}", len(stretches))
    return f"CAST({code} + get({shifts}, {place}) AS INT)"


def _by_code(array: str, length: int, step: Coded, code: str, otherwise: str) -> str:
    known = f"{array}[CAST({code} AS INT)]"
    is_endless = isinstance(step, LogSquared) and step.top is None
    is_known = f"{code} >= 0 AND {code} < {length}"
    return f"IF({is_known}, {known}, {otherwise})" if is_endless or length < step.size else known


def _in_own_range(digest: str, field: Field) -> str:
    return f"CAST(pmod({digest}, {field.size}) + {field.offset} AS INT)"


def _hashed(key: str, field: Field) -> str:
    if field.indexing == "hashed":
        return f"CAST(pmod(xxhash64({key}), {field.size}) AS INT)"
    # The digest has 128 bits, so the modulus is taken in three pieces.
    modulus = field.size - 1
    pieces = [
        f"CAST(conv(substr(md5({key}), {start + 1}, {length}), 16, 10) AS BIGINT) % {modulus}"
        f" * {pow(16, 32 - start - length, modulus)} % {modulus}"
        for start, length in ((0, 15), (15, 15), (30, 2))
    ]
    return f"CAST(({' + '.join(pieces)}) % {modulus} + 1 AS INT)"
