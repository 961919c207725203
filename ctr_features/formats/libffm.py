"""`label field:index:value ...`, in field order, for libffm and xLearn."""

from ctr_features import limits
from ctr_features.formats.base import FieldTokens, Label, LinePart, TextFormat, Token, TokenFormat

_LONGEST_TOKEN = len(" 5000:2147483647:-1000000000.000000")


class Libffm(TextFormat):
    extension = "ffm"
    too_long = (
        "its line would pass libffm's limit of 100,000 bytes. Shorten the row's lists, lower their max_categories, "
        "or choose another --format"
    )

    @property
    def most_bytes(self) -> int | None:
        fields, limit = self.model.fields, limits.LIBFFM_LINE_BYTES
        return limit if any(field.is_bag for field in fields) or len(fields) * _LONGEST_TOKEN >= limit else None

    def parts(self) -> list[LinePart]:
        starts = self.model.group_starts
        first, *others = (
            FieldTokens(position, TokenFormat(f" {position}:", starts[field.group]))
            for position, field in enumerate(self.model.fields)
        )
        return [Label(), first._replace(filler=self.model.filler), *others]

    def read_line(self, line: str) -> list[Token]:
        tokens = [(token, token.split(":")) for token in line.split() if ":" in token]
        return [Token(token, *self.locate(int(index)), int(position)) for token, (position, index, _) in tokens]

    def read_index(self, index: int) -> list[Token]:
        return [Token(str(index), *self.locate(index))]

    def trained_bytes(self, k: int = 4) -> int:
        """The size of libffm's model: a weight and its gradient sum, for each index, field and factor."""
        return sum(self.model.widths.values()) * len(self.model.fields) * k * 8
