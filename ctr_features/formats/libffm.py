"""`label field:index:value ...`, in field order, for libffm and xLearn."""

from collections.abc import Sequence
from functools import cached_property

from ctr_features.formats.base import RowSql, Spelling, TextFormat, Token, label_sql
from ctr_features.model.fields import Pair


class Libffm(TextFormat):
    extension = "ffm"

    @cached_property
    def spellings(self) -> list[Spelling]:
        starts = self.model.group_starts
        return [Spelling(f" {position}:", starts[field.group]) for position, field in enumerate(self.model.fields)]

    def line_sql(self, row: RowSql, label: str) -> str:
        return row.concat([label_sql(label), *map(row.tokens, self.model.fields, self.spellings)])

    def piece(self, position: int, pairs: Sequence[Pair]) -> str:
        return self.spellings[position].tokens(pairs)

    def line(self, pieces: Sequence[str], label: int | None) -> str:
        return ("1" if label else "0") + "".join(pieces)

    def read_line(self, line: str) -> list[Token]:
        tokens = [(token, token.split(":")) for token in line.split() if ":" in token]
        return [Token(token, *self.locate(int(index)), int(position)) for token, (position, index, _) in tokens]

    def read_index(self, index: int) -> list[Token]:
        return [Token(str(index), *self.locate(index))]

    def trained_bytes(self, k: int = 4) -> int:
        """The size of libffm's model: a weight and its gradient sum, for each index, field and factor."""
        return sum(self.model.widths.values()) * len(self.model.fields) * k * 8
