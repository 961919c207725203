"""`label index:value ...`, sorted and counted from 1."""

from collections.abc import Sequence

from ctr_features.formats.base import RowSql, Spelling, TextFormat, Token, label_sql, vector_text_sql
from ctr_features.model.fields import Pair, vector


class Libsvm(TextFormat):
    extension = "svm"

    def line_sql(self, row: RowSql, label: str) -> str:
        starts = self.model.group_starts.items()
        pieces = [piece for name, start in starts for piece in vector_text_sql(row, self.group(name), start + 1)]
        return row.concat([label_sql(label), *pieces])

    def line(self, pieces: Sequence[Sequence[Pair]], label: int | None) -> str:
        starts = self.model.group_starts.items()
        groups = [Spelling(" ", start + 1).tokens(vector(self.group_pairs(pieces, name))) for name, start in starts]
        return ("1" if label else "0") + "".join(groups)

    def read_index(self, index: int) -> list[Token]:
        return [Token(f"{index} (LIBSVM counts from 1)", *self.locate(index - 1))]

    def read_line(self, line: str) -> list[Token]:
        tokens = [(token, token.split(":")) for token in line.split() if ":" in token]
        return [Token(token, *self.locate(int(index) - 1)) for token, (index, _) in tokens]
