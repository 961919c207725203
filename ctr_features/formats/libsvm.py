"""`label index:value ...`, sorted and counted from 1."""

from ctr_features.formats.base import Label, LinePart, TextFormat, Token, TokenFormat


class Libsvm(TextFormat):
    extension = "svm"

    def parts(self) -> list[LinePart]:
        starts = self.model.group_starts.items()
        return [
            Label(),
            *(part for name, start in starts for part in self.sorted_parts(name, TokenFormat(" ", start + 1))),
        ]

    def read_index(self, index: int) -> list[Token]:
        return [Token(f"{index} (LIBSVM counts from 1)", *self.locate(index - 1))]

    def read_line(self, line: str) -> list[Token]:
        tokens = [(token, token.split(":")) for token in line.split() if ":" in token]
        return [Token(token, *self.locate(int(index) - 1)) for token, (index, _) in tokens]
