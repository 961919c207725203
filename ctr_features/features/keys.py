"""Features that need no fit: ids, crosses and fallbacks."""

from dataclasses import dataclass

from ctr_features import limits
from ctr_features.features.base import KEYS, Feature, Fit, FitContext, FittedFeature, bounded
from ctr_features.model import steps


@dataclass(frozen=True, kw_only=True)
class Hashed(Feature):
    size: int = bounded(100_000, 1, limits.WIDTH)
    accepts = KEYS

    @property
    def gives(self) -> str:
        return "text"

    def fit(self, context: FitContext) -> Fit:
        yield []
        return [FittedFeature(context.input, "key", ("category", context.input), self.size)]


@dataclass(frozen=True, kw_only=True)
class Modulo(Feature):
    size: int = bounded(100_000, 1, limits.WIDTH)
    accepts = frozenset({"integer", "big_integer"})

    def fit(self, context: FitContext) -> Fit:
        yield []
        code = context.add(steps.Modulo, context.inputs, self.size, context.can_be_missing)
        return [FittedFeature(code, "code", ("category", code))]


@dataclass(frozen=True, kw_only=True)
class Cross(Hashed):
    fewest_columns = 2

    def fit(self, context: FitContext) -> Fit:
        yield []
        key = context.add(steps.Cross, context.inputs)
        return [FittedFeature(key, "key", ("category", key), self.size, parts=context.inputs)]


@dataclass(frozen=True, kw_only=True)
class Fallback(Hashed):
    placeholders: list[str]
    fewest_columns = 2

    def fit(self, context: FitContext) -> Fit:
        yield []
        key = context.add(steps.Fallback, context.inputs, self.placeholders)
        return [FittedFeature(key, "key", ("category", key), self.size)]
