"""`label field:index:value ...`, in field order, for libffm and xLearn."""

from collections.abc import Sequence
from functools import cached_property

from ctr_features import limits, sql
from ctr_features.errors import FeatureError
from ctr_features.formats.base import RowSql, Spelling, TextFormat, Token, label_sql
from ctr_features.model.fields import Pair

LONG_LINE = (
    "its line would pass libffm's limit of 100,000 bytes. Shorten the row's lists, lower their max_categories, "
    "or choose another --format"
)
_LONGEST_TOKEN = len(" 5000:2147483647:-1000000000.000000")


class Libffm(TextFormat):
    extension = "ffm"

    @cached_property
    def can_be_too_long(self) -> bool:
        fields = self.model.fields
        return any(field.is_bag for field in fields) or len(fields) * _LONGEST_TOKEN >= limits.LIBFFM_LINE_BYTES

    @cached_property
    def spellings(self) -> list[Spelling]:
        starts = self.model.group_starts
        return [Spelling(f" {position}:", starts[field.group]) for position, field in enumerate(self.model.fields)]

    def line_sql(self, row: RowSql, label: str) -> str:
        fields = self.model.fields
        first, *others = map(row.tokens, fields, self.spellings)
        if filler := self.model.filler:
            sizes = (f"size({row.pairs(field)})" if field.is_bag else f"abs({row.value(field)})" for field in fields)
            are_zero = row.let(f"{sql.call('greatest', ['0', *sizes])} = 0", "boolean")
            first = f"IF({are_zero}, {sql.literal(self.spellings[0].token(*filler))}, {first})"
        line = row.concat([label_sql(label), first, *others])
        if not self.can_be_too_long:
            return line
        line = row.let(line, "string")
        return f"IF(octet_length({line}) > {limits.LIBFFM_LINE_BYTES}, {row.refusal(LONG_LINE)}, {line})"

    def piece(self, position: int, pairs: Sequence[Pair]) -> str:
        return self.spellings[position].tokens(pairs)

    def line(self, pieces: Sequence[str], label: int | None) -> str:
        if (filler := self.model.filler) and all(not piece or piece.endswith(":0") for piece in pieces):
            pieces = [self.piece(0, [filler]), *pieces[1:]]
        if len(line := ("1" if label else "0") + "".join(pieces)) > limits.LIBFFM_LINE_BYTES:
            raise FeatureError(f"{LONG_LINE}.")
        return line

    def read_line(self, line: str) -> list[Token]:
        tokens = [(token, token.split(":")) for token in line.split() if ":" in token]
        return [Token(token, *self.locate(int(index)), int(position)) for token, (position, index, _) in tokens]

    def read_index(self, index: int) -> list[Token]:
        return [Token(str(index), *self.locate(index))]

    def trained_bytes(self, k: int = 4) -> int:
        """The size of libffm's model: a weight and its gradient sum, for each index, field and factor."""
        return sum(self.model.widths.values()) * len(self.model.fields) * k * 8
