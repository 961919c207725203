"""`label field:index:value ...`, in field order, for libffm and xLearn."""

from collections.abc import Sequence
from functools import cached_property

from ctr_features import sql
from ctr_features.formats.base import RowSql, Spelling, TextFormat, Token, label_sql
from ctr_features.model.fields import Pair


class Libffm(TextFormat):
    extension = "ffm"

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
        return row.concat([label_sql(label), first, *others])

    def piece(self, position: int, pairs: Sequence[Pair]) -> str:
        return self.spellings[position].tokens(pairs)

    def line(self, pieces: Sequence[str], label: int | None) -> str:
        if (filler := self.model.filler) and all(not piece or piece.endswith(":0") for piece in pieces):
            pieces = [self.piece(0, [filler]), *pieces[1:]]
        return ("1" if label else "0") + "".join(pieces)

    def read_line(self, line: str) -> list[Token]:
        tokens = [(token, token.split(":")) for token in line.split() if ":" in token]
        return [Token(token, *self.locate(int(index)), int(position)) for token, (position, index, _) in tokens]

    def read_index(self, index: int) -> list[Token]:
        return [Token(str(index), *self.locate(index))]

    def trained_bytes(self, k: int = 4) -> int:
        """The size of libffm's model: a weight and its gradient sum, for each index, field and factor."""
        return sum(self.model.widths.values()) * len(self.model.fields) * k * 8
