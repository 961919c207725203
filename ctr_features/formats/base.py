"""What a format is. It lists the parts of a line, or the columns of a table, and each evaluator fills those in."""

from collections.abc import Iterable, Sequence
from typing import ClassVar, Literal, NamedTuple, Protocol

from ctr_features.model.fields import ONE, Pair
from ctr_features.model.model import Model


class TokenFormat(NamedTuple):
    """A token is `{prefix}{index + shift}`, then `:{value}` if it has one."""

    prefix: str
    shift: int
    has_value: bool = True

    def token(self, index: int, value: int = ONE) -> str:
        return f"{self.prefix}{index + self.shift}" + (f":{printed(value)}" if self.has_value else "")

    def tokens(self, pairs: Iterable[Pair]) -> str:
        return "".join([self.token(index, value) for index, value in pairs])


class Label(NamedTuple):
    no_click: str = "0"
    click: str = "1"
    unknown: str = "0"


class FieldTokens(NamedTuple):
    position: int
    form: TokenFormat
    filler: Pair | None = None  # what the field holds in a row whose values are all zero


class SortedTokens(NamedTuple):
    """The tokens of several fields by rising index. Where tokens have values, those of one index are summed."""

    positions: list[int]
    form: TokenFormat
    starts_bare: bool  # the first token has no prefix


LinePart = str | Label | FieldTokens | SortedTokens


class OutputColumn(NamedTuple):
    """A group's sparse vector, or one field's index, value or length. An index counts from the field's own 0."""

    name: str
    holds: Literal["vector", "index", "value", "length"]
    positions: list[int]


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


class Format:
    extension: ClassVar[str]

    def __init__(self, model: Model) -> None:
        self.model = self.laid_out(model)

    @staticmethod
    def laid_out(model: Model) -> Model:
        """The model with its fields' indices as the format has them."""
        return model.by_row

    @staticmethod
    def check(fields: Sequence[Outline], ids: Sequence[str]) -> None:
        """Refuse fields that the format cannot hold."""

    def side_files(self) -> dict[str, str]:
        return {}

    def positions(self, group: str) -> list[int]:
        return [position for position, field in enumerate(self.model.fields) if field.group == group]


class TableFormat(Format):
    extension = "parquet"

    def columns(self) -> list[OutputColumn]:
        """The columns that follow the ids and the label."""
        raise NotImplementedError


class TextFormat(Format):
    too_long: ClassVar = ""  # what is said of a line past `most_bytes`

    @property
    def most_bytes(self) -> int | None:
        """The limit of a line, if any row could pass it."""
        return None

    def parts(self) -> list[LinePart]:
        raise NotImplementedError

    def read_line(self, line: str) -> list[Token]:
        raise NotImplementedError

    def read_index(self, index: int) -> list[Token]:
        """What one index, as the format writes it, can be."""
        raise NotImplementedError

    def sorted_parts(self, group: str, form: TokenFormat, starts_bare: bool = False) -> list[LinePart]:
        """The parts for a group's tokens by rising index.

        Fields that are in order need no sorting, unless the first is a bag that must start bare: it may be empty.
        """
        first, *others = positions = self.positions(group)
        field = self.model.fields[first]
        if not all(self.model.fields[each].is_in_order for each in positions) or (starts_bare and field.is_bag):
            return [SortedTokens(positions, form, starts_bare)]
        first_form = form._replace(prefix="") if starts_bare else form
        return [FieldTokens(first, first_form), *(FieldTokens(position, form) for position in others)]

    def locate(self, index: int) -> tuple[str, int]:
        """An index into the whole row, as a group and an index in it."""
        starts = self.model.group_starts
        group = max((name for name in starts if starts[name] <= max(index, 0)), key=starts.__getitem__)
        return group, index - starts[group]


def printed(value: int) -> str:
    whole, part = divmod(abs(value), ONE)
    return f"{'-' if value < 0 else ''}{whole}.{part:06d}" if part else str(value // ONE)
