"""What a run is asked to do."""

from dataclasses import dataclass, field, replace
from itertools import chain

from ctr_features.recipe import Recipe

TABLE_PREFIX = "table:"


@dataclass(frozen=True)
class Options:
    output: str
    recipe: str | None = None
    model: str | None = None
    inputs: dict[str, list[str]] = field(default_factory=dict)  # by set: train, valid, test or data
    overrides: list[str] = field(default_factory=list)
    engine: str | None = None  # "local" or "spark". By default the paths decide.
    demo: bool = False
    fit_only: bool = False
    single_file: bool = False
    overwrite: bool = False
    skip_bad_rows: bool = False
    as_new_rows: bool = False
    verbose: bool = False
    is_update: bool = False
    new_tables: dict[str, list[str]] = field(default_factory=dict)  # an update's, by name
    fails_on_warning: bool = False
    tables: list[str] = field(default_factory=list)  # the recipe's joined ones, where it can be read before the run

    def with_tables_of(self, recipe: Recipe | None) -> "Options":
        return replace(self, tables=[path for table in recipe.tables for path in table.paths]) if recipe else self

    @property
    def sources(self) -> list[str]:
        """The paths of the logs and of the joined tables."""
        return [*chain(*self.inputs.values(), *self.new_tables.values()), *self.tables]

    @property
    def paths(self) -> list[str]:
        return [*self.sources, *filter(None, [self.recipe, self.model]), self.output]


def is_local(master: str | None) -> bool:
    """Whether a Spark master runs in one process."""
    return (master or "local").partition("[")[0] == "local"
