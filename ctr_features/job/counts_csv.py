"""The rules of `counts.csv`: each value that a dictionary keeps, by rising count, then by slot and by value."""

from typing import NamedTuple

from ctr_features.model.describe import describe
from ctr_features.model.lookups import Dictionary
from ctr_features.model.model import Model
from ctr_features.model.steps import Tags

HEADER = "Field,Value,Neg,Pos,Total,Ratio\n"
# A cell that a spreadsheet would take for a formula gets a ' before it. Java and Arrow read these patterns alike.
FORMULA, PLAIN_NUMBER = r"(?s)[=+@\t\r-].*", r"-?[0-9.]+"
NEEDS_QUOTES = r'(?s).*[",;\t\r\n].*'


class CountedField(NamedTuple):
    name: str
    first_value: int  # the lowest code of a kept value


def counted_fields(model: Model) -> dict[int, CountedField]:
    """The fields whose values are counted, by their slots."""
    steps = (step for step in model.steps if isinstance(step, Dictionary | Tags))
    # A shared dictionary goes by the name of its first use.
    return {step.slot: CountedField(describe(model, step.inputs[0]), step.first_value) for step in reversed([*steps])}
