"""What a run is asked to do."""

from dataclasses import dataclass, field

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

    @property
    def paths(self) -> list[str]:
        inputs = [path for paths in self.inputs.values() for path in paths]
        return [*inputs, *filter(None, [self.recipe, self.model]), self.output]


def is_local(master: str | None) -> bool:
    """Whether a Spark master runs in one process."""
    return (master or "local").partition("[")[0] == "local"
