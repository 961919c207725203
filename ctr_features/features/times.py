"""The hour of the day and the day of the week, in the recipe's time zone."""

from dataclasses import dataclass
from typing import ClassVar

from ctr_features.features.base import Feature, Fit, FitContext, FittedFeature
from ctr_features.model.steps import Bins, Scale, TimePart


@dataclass(frozen=True, kw_only=True)
class Hour(Feature):
    numeric: bool = False
    accepts = frozenset({"time"})
    takes_column_name = False
    is_number_to_trees = True
    part: ClassVar = "hour"
    last: ClassVar = 23

    @property
    def gives(self) -> str:
        return "number" if self.numeric else "bins"

    def fit(self, context: FitContext) -> Fit:
        yield []
        part = context.add(TimePart, [context.local_time(context.input)], self.part)
        if self.numeric:
            return [FittedFeature(context.add(Scale, [part], None, 0.0, 1 / self.last), "number", ("number", part))]
        edges = [float(edge) for edge in range(1, self.last + 1)]
        return [FittedFeature(context.add(Bins, [part], edges, context.can_be_missing), "code", ("number", part))]


class Weekday(Hour):
    part = "weekday"
    last = 6
