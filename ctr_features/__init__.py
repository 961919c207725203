"""Click logs to model-ready features, in Spark and at serving time."""

from __future__ import annotations

from collections.abc import Iterable
from os import PathLike
from typing import TYPE_CHECKING, Any

from ctr_features.errors import FeatureError

if TYPE_CHECKING:
    from ctr_features.serving.encoder import Encoder

__all__ = ["FeatureError", "fit", "load"]
__version__ = "2.1.0"


def load(model_dir: str | PathLike[str]) -> Encoder:
    """Open a saved model for serving. Needs neither pyspark nor a JVM."""
    # Imported here so that a Spark driver with only the zip does not need numpy or pyarrow.
    from ctr_features.serving.encoder import Encoder

    return Encoder.load(model_dir)


def fit(recipe: str | PathLike[str], frame: Any, settings: Iterable[str] = ()) -> Encoder:
    """Fit a recipe on a pandas or Polars frame or an Arrow table, with no Spark.

    `recipe` is a built-in name, a file or TOML text, and `settings` are changes to it, each as --set takes it.
    """
    from ctr_features.local.frames import fit_frame
    from ctr_features.recipe import given_recipe

    return fit_frame(given_recipe(str(recipe), settings), frame)
