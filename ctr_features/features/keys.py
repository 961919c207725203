"""Features that need no fit: ids, crosses and fallbacks."""

from dataclasses import dataclass

from ctr_features import limits
from ctr_features.features.base import KEYS, Feature, Fit, Made, Site, bounded
from ctr_features.model import steps


@dataclass(frozen=True, kw_only=True)
class Hashed(Feature):
    size: int = bounded(100_000, 1, limits.WIDTH)
    accepts = KEYS

    @property
    def gives(self) -> str:
        return "text"

    def fit(self, site: Site) -> Fit:
        yield []
        return [Made(site.input, "key", ("category", site.input), self.size)]


@dataclass(frozen=True, kw_only=True)
class Modulo(Feature):
    size: int = bounded(100_000, 1, limits.WIDTH)
    accepts = frozenset({"integer", "big_integer"})

    def fit(self, site: Site) -> Fit:
        yield []
        code = site.add(steps.Modulo, site.inputs, self.size, site.can_be_missing)
        return [Made(code, "code", ("category", code))]


@dataclass(frozen=True, kw_only=True)
class Cross(Hashed):
    combines = True

    def fit(self, site: Site) -> Fit:
        yield []
        key = site.add(steps.Cross, site.inputs)
        return [Made(key, "key", ("category", key), self.size, parts=site.inputs)]


@dataclass(frozen=True, kw_only=True)
class Fallback(Hashed):
    placeholders: list[str]
    combines = True

    def fit(self, site: Site) -> Fit:
        yield []
        key = site.add(steps.Fallback, site.inputs, self.placeholders)
        return [Made(key, "key", ("category", key), self.size)]
