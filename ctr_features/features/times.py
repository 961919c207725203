"""The hour of the day and the day of the week, in the recipe's time zone."""

from dataclasses import dataclass
from typing import ClassVar

from ctr_features.features.base import Feature, Fit, Made, Site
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

    def fit(self, site: Site) -> Fit:
        yield []
        part = site.add(TimePart, [site.local_time(site.input)], self.part)
        if self.numeric:
            return [Made(site.add(Scale, [part], None, 0.0, 1 / self.last), "number", ("number", part))]
        edges = [float(edge) for edge in range(1, self.last + 1)]
        return [Made(site.add(Bins, [part], edges, site.can_be_missing), "code", ("number", part))]


class Weekday(Hour):
    part = "weekday"
    last = 6
