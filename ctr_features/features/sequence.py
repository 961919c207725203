"""A list in its order, or a key's last clicked items, and what such a list says of another column."""

import dataclasses
from dataclasses import dataclass
from typing import Literal

from ctr_features import limits
from ctr_features.features.base import KEYS, CountValues, Feature, FindSpan, Fit, FitContext, FittedFeature, bounded
from ctr_features.features.category import Category
from ctr_features.features.timelines import Timed, timeline
from ctr_features.model.history import LastClicks
from ctr_features.model.lists import Cut, ItemCodes, Length, Occurrences
from ctr_features.model.lookups import Dictionary
from ctr_features.model.steps import Bins, Scale


@dataclass(frozen=True, kw_only=True)
class Sequence(Timed, Feature):
    length: int = bounded(20, 1, limits.SEQUENCE_PLACES)
    clicked_by: list[str] = dataclasses.field(default_factory=list)
    dictionary: str | None = None
    keep: Literal["first", "last"] | None = None
    min_frequency: int | None = bounded(None, 1)
    max_categories: int | None = bounded(None, 1, limits.VOCABULARY)

    accepts = KEYS | {"list"}
    takes_column_name = False
    is_number_to_trees = True

    @property
    def gives(self) -> str:
        return "list"

    @property
    def follows_time(self) -> bool:
        return bool(self.clicked_by)

    def problem(self) -> str | None:
        if self.dictionary and (self.min_frequency or self.max_categories):
            return "dictionary has its own min_frequency and max_categories. Set them on that feature"
        if self.clicked_by and self.keep:
            return "keep is for a list column: a key's clicks are always its last. Remove it"
        if not self.clicked_by and (self.every or self.delay):
            return 'clicked_by must name a key, such as ["user"], for every and delay to apply'
        return self.timing_problem()

    def other_inputs(self) -> dict[str, list[str]]:
        return {"clicked_by": self.clicked_by, "dictionary": [self.dictionary] if self.dictionary else []}

    def input_problem(self, types: list[str], makers: list[Feature | None]) -> str | None:
        if (types[0] == "list") == bool(self.clicked_by):
            return 'columns must be lists or else, with clicked_by = ["user"], the items that are clicked'
        if not KEYS.issuperset(types[1 : 1 + len(self.clicked_by)]):
            return "clicked_by must name texts or integers"
        if self.dictionary and not isinstance(makers[-1], Category):
            return 'dictionary must name a feature of kind "category", as FEATURE or FEATURE.COLUMN'
        return None

    def fit(self, context: FitContext) -> Fit:
        if self.clicked_by:
            yield [FindSpan()]
            inputs = context.inputs[: 1 + len(self.clicked_by)]
            items = timeline(context, LastClicks, inputs, self.timing(context), self.length)
        else:
            items = context.add(Cut, [context.input], self.length, self.keep != "first")
        length = context.add(Length, [items])
        if not self.field:
            return [FittedFeature(items, "key", ("number", length))]
        if self.dictionary:
            [shared] = (s for s in context.steps if s.name == context.inputs[-1] and isinstance(s, Dictionary))
            dictionary = shared.slot, shared.reserves_missing, shared.folded, shared.kept
        else:
            least, most = self.min_frequency or 1, self.max_categories or limits.VOCABULARY + 1
            [counted] = yield [CountValues(context.input, least, least, most, reserves_missing=True)]
            dictionary = counted.slot, True, [], counted.kept
        codes = context.add(ItemCodes, [items], *dictionary, self.length)
        return [FittedFeature(items, "code", ("number", length), parts=[codes])]


@dataclass(frozen=True, kw_only=True)
class Contains(Feature):
    output: Literal["flag", "bins", "number"] = "flag"

    accepts = KEYS | {"list"}
    fewest_columns = 2
    is_number_to_trees = True

    @property
    def gives(self) -> str:
        return "number" if self.output == "number" else "bins"

    def input_problem(self, types: list[str], makers: list[Feature | None]) -> str | None:
        if [kind == "list" for kind in types] != [True, False]:
            return "columns must be a list or a sequence, and then the column whose value is looked for in it"
        if types[1] == "bins":
            return "columns must end in a column, and not in a feature's bins, which no list holds"
        return None

    def fit(self, context: FitContext) -> Fit:
        yield []
        count = context.add(Occurrences, context.inputs)
        if self.output == "number":
            return [FittedFeature(context.add(Scale, [count], None, 0.0, 1.0), "number", ("number", count))]
        edges = [1.0] if self.output == "flag" else [1.0, 2.0, 3.0, 4.0, 8.0, 16.0, 32.0]
        return [FittedFeature(context.add(Bins, [count], edges, False), "code", ("number", count))]
