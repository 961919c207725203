"""The sample of a set that an engine gathers while encoding.

It has a line for each row: the label, a cell for each field, and each tree's leaf, divided by commas. A cell is empty
where the value is missing. A bag gives its size, and a text its hash, after `RARE_MARK` if its dictionary lacks it.
"""

from collections import Counter
from itertools import compress

from ctr_features.model.fields import Field
from ctr_features.model.lookups import Dictionary
from ctr_features.model.model import Model
from ctr_features.model.steps import Bins, LogSquared, Modulo

RARE_MARK = "r"
FEWEST_ROWS = 200  # to warn of anything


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
        self._are_clicks = [label == "1" for label in self.labels]
        self._tallies: dict[str, tuple[Counter[str], Counter[str]]] = {}

    def tallies(self, field: Field) -> tuple[Counter[str], Counter[str]]:
        """The rows, and the clicks, of each cell."""
        if field.name not in self._tallies:
            cells = self.cells[field.name]
            self._tallies[field.name] = Counter(cells), Counter(compress(cells, self._are_clicks))
        return self._tallies[field.name]

    def missing_cell(self, field: Field) -> str:
        if isinstance(step := self.model.coded_step(field), Bins | Modulo | LogSquared):
            return "0" if isinstance(step, LogSquared) else str(step.size - step.can_be_missing)
        return ""

    def missing_share(self, position: int) -> float:
        field = self.model.fields[position]
        return self.tallies(field)[0][self.missing_cell(field)] / max(1, self.size)

    def rare_share(self, position: int) -> float | None:
        field = self.model.fields[position]
        if field.is_bag or not isinstance(self.model.step_named.get(field.inputs[0]), Dictionary):
            return None
        return "".join(self.cells[field.name]).count(RARE_MARK) / max(1, self.size)
