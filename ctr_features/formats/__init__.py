"""Formats turn fields into a line or a vector."""

from typing import Literal

from ctr_features.errors import FeatureError, suggestion
from ctr_features.formats.base import Format, TextFormat
from ctr_features.formats.libffm import Libffm
from ctr_features.formats.libsvm import Libsvm
from ctr_features.formats.paddle import Paddle
from ctr_features.formats.parquet import Indices, Vectors
from ctr_features.model.model import Model

FormatName = Literal["libffm", "libsvm", "paddle", "parquet", "indices"]
TEXT_FORMATS: dict[str, type[TextFormat]] = {"libffm": Libffm, "libsvm": Libsvm, "paddle": Paddle}
FORMATS: dict[str, type[Format]] = {**TEXT_FORMATS, "parquet": Vectors, "indices": Indices}


def text_format(model: Model, name: str | None = None) -> TextFormat:
    """The named text format. By default the model's own or, for a Parquet recipe, libffm."""
    name = name or (model.output["format"] if model.output["format"] in TEXT_FORMATS else "libffm")
    if name not in TEXT_FORMATS:
        raise FeatureError(f"{name!r} is not a text format. {suggestion(name, TEXT_FORMATS)}")
    TEXT_FORMATS[name].check(model.fields, [])
    return TEXT_FORMATS[name](model)
