"""Recipes say which features to make from which columns."""

import dataclasses
import tomllib
from collections.abc import Callable, Iterable
from importlib import resources
from pathlib import Path

from ctr_features.errors import FeatureError, WrongCommand, failing_as, suggestion
from ctr_features.formats import FORMATS
from ctr_features.model.model import Model
from ctr_features.recipe.columns import read_input
from ctr_features.recipe.recipe import Output, Recipe
from ctr_features.recipe.settings import read_table, with_overrides

__all__ = ["Recipe", "built_in_names", "given_recipe", "is_uri", "load_recipe", "parse_recipe", "with_settings"]
_FREE_AFTER_FIT = {
    "input": {
        *("label", "label_threshold", "names", "header", "separator", "quotes"),
        *("decimal", "thousands", "empty_rows", "max_bad_share"),
    },
    "output": {"format", "compression"},
}


def built_in_names() -> list[str]:
    return sorted(file.name[:-5] for file in resources.files(__name__).iterdir() if file.name.endswith(".toml"))


def is_uri(path: str) -> bool:
    return ":/" in path


def recipe_text(source: str, read_uri: Callable[[str], bytes] | None = None) -> str:
    """The TOML of a built-in recipe, of a local file, or of a URI, which `read_uri` reads."""
    if source in built_in_names():
        return (resources.files(__name__) / f"{source}.toml").read_text("utf-8")
    try:
        return (read_uri(source) if read_uri and is_uri(source) else Path(source).read_bytes()).decode("utf-8-sig")
    except OSError:
        remedy = suggestion(source, built_in_names())
        raise WrongCommand(f"{source} is neither a file that can be read nor a built-in recipe. {remedy}") from None
    except UnicodeDecodeError:
        raise WrongCommand(f"The recipe {source} is not UTF-8 text. Save it as UTF-8.") from None


def parse_recipe(text: str, overrides: Iterable[str] = (), source: str = "text") -> Recipe:
    try:
        return Recipe.from_document(with_overrides(tomllib.loads(text), overrides))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise WrongCommand(f"The recipe {source} is not valid TOML: {error}.") from None
    except FeatureError as error:
        raise WrongCommand(f"Recipe {source}: {error}") from None


def load_recipe(source: str, overrides: Iterable[str] = (), read_uri: Callable[[str], bytes] | None = None) -> Recipe:
    return parse_recipe(recipe_text(source, read_uri), overrides, source)


def given_recipe(source: str, overrides: Iterable[str], read_uri: Callable[[str], bytes] | None = None) -> Recipe:
    """As `load_recipe`, but `source` may also be the TOML itself."""
    return parse_recipe(source, overrides) if "\n" in source else load_recipe(source, overrides, read_uri)


@failing_as(WrongCommand)
def with_settings(model: Model, overrides: Iterable[str]) -> Model:
    """A fitted model that reads or writes its files in another way."""
    changes = with_overrides({}, overrides)
    for name, table in changes.items():
        if not isinstance(table, dict) or not set(table) <= _FREE_AFTER_FIT.get(name, set()):
            free = ", ".join(sorted(f"{name}.{key}" for name, keys in _FREE_AFTER_FIT.items() for key in keys))
            raise FeatureError(f"A saved model has fixed its {name} settings. Fit anew, or --set only: {free}.")
    settings = read_input(dataclasses.asdict(model.input) | changes.get("input", {}))
    output = read_table(Output, model.output | changes.get("output", {}), "output")
    FORMATS[output.format].check(model.fields, settings.ids)
    return dataclasses.replace(model, input=settings, output=dataclasses.asdict(output))
