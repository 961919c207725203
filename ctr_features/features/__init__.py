"""The kinds of feature: their settings, and how each is fitted."""

from ctr_features.features.bag import Bag
from ctr_features.features.base import Feature
from ctr_features.features.category import Category
from ctr_features.features.click_rate import ClickRate
from ctr_features.features.count import Count
from ctr_features.features.history import History
from ctr_features.features.keys import Cross, Fallback, Hashed, Modulo
from ctr_features.features.numbers import Buckets, LogSquared, Number
from ctr_features.features.sequence import Contains, Sequence
from ctr_features.features.times import Hour, Weekday

KINDS: dict[str, type[Feature]] = {
    "category": Category,
    "hashed": Hashed,
    "modulo": Modulo,
    "cross": Cross,
    "fallback": Fallback,
    "log_squared": LogSquared,
    "buckets": Buckets,
    "number": Number,
    "hour": Hour,
    "weekday": Weekday,
    "bag": Bag,
    "count": Count,
    "click_rate": ClickRate,
    "history": History,
    "sequence": Sequence,
    "contains": Contains,
}
