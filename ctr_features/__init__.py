"""Click logs to model-ready features, in Spark and at serving time."""

from __future__ import annotations

from os import PathLike
from typing import TYPE_CHECKING

from ctr_features.errors import FeatureError

if TYPE_CHECKING:
    from ctr_features.serving.encoder import Encoder

__all__ = ["FeatureError", "load"]
__version__ = "2.0.0"


def load(model_dir: str | PathLike[str]) -> Encoder:
    """Open a saved model for serving. Needs neither pyspark nor a JVM."""
    # Imported here so that a Spark driver with only the zip does not need numpy or pyarrow.
    from ctr_features.serving.encoder import Encoder

    return Encoder.load(model_dir)
