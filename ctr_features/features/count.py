"""How often a value was seen in training, in log-squared bins."""

from dataclasses import dataclass

from ctr_features.features.base import KEYS, CountValues, Feature, Fit, Made, Site, bounded
from ctr_features.model import lookups
from ctr_features.model.steps import Bins, LogSquared


@dataclass(frozen=True, kw_only=True)
class Count(Feature):
    # A training row counts itself. From 2 up, a value seen in that row alone reads as unseen, as it would in a new row.
    min_frequency: int = bounded(2, 1)
    base: float | None = bounded(None, 1.1)  # bins that grow by this factor, instead of log-squared ones
    accepts = KEYS
    takes_column_name = False

    def fit(self, site: Site) -> Fit:
        [counted] = yield [CountValues(site.input, self.min_frequency, self.min_frequency)]
        count = site.add(lookups.Count, site.inputs, counted.slot)
        most = counted.commonest[0][1] if counted.commonest else 0
        if self.base:
            edges = [float(self.min_frequency)]
            while (edge := round(edges[-1] * self.base + 0.49)) <= most:
                edges.append(float(edge))
            code = site.add(Bins, [count], edges, False)
        else:
            code = site.add(LogSquared, [count], LogSquared("", [], None).function()(max(most, 3)))
        return [Made(code, "code", ("number", count))]
