"""The sample of a set that an engine gathers while encoding.

It has a line for each row: the label, a cell for each field, and each tree's leaf, divided by commas. A cell is empty
where the value is missing. A bag gives its size, and a text its hash, after `RARE_MARK` if its dictionary lacks it.
"""

from ctr_features.model.lookups import Dictionary
from ctr_features.model.model import Model
from ctr_features.model.steps import Bins, LogSquared, Modulo

RARE_MARK = "r"


def sample_rows(model: Model) -> int:
    return max(1_000, min(20_000, 600_000 // len(model.fields)))


class Sample:
    def __init__(self, model: Model, text: str) -> None:
        self.model = model
        lines = sorted(text.splitlines())  # tasks finish in any order
        self.size = len(lines)
        width = 1 + len(model.fields) + (len(model.forest.trees) if model.forest else 0)
        cells = ",".join(lines).split(",") if lines else []
        self.labels, *columns = (cells[position::width] for position in range(width))
        self.cells = dict(zip((field.name for field in model.fields), columns, strict=False))
        self.leaves = columns[len(model.fields) :]

    def missing_share(self, position: int) -> float:
        field = self.model.fields[position]
        step, missing = self.model.step_named.get(field.inputs[0]), ""
        if field.form == "code" and isinstance(step, Bins | Modulo | LogSquared):
            missing = "0" if isinstance(step, LogSquared) else str(step.size - step.can_be_missing)
        return self.cells[field.name].count(missing) / max(1, self.size)

    def rare_share(self, position: int) -> float | None:
        field = self.model.fields[position]
        if field.is_bag or not isinstance(self.model.step_named.get(field.inputs[0]), Dictionary):
            return None
        return "".join(self.cells[field.name]).count(RARE_MARK) / max(1, self.size)
