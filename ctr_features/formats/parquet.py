"""Parquet, with a sparse vector for each group or a plain column for each field."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence

from ctr_features.errors import FeatureError
from ctr_features.formats.base import Outline, OutputColumn, TableFormat
from ctr_features.model.model import Model


class Vectors(TableFormat):
    @staticmethod
    def laid_out(model: Model) -> Model:
        return model.by_group

    @staticmethod
    def check(fields: Sequence[Outline], ids: Sequence[str]) -> None:
        _check_distinct(["label", *ids, *{field.group for field in fields}])

    def columns(self) -> list[OutputColumn]:
        return [OutputColumn(name, "vector", self.positions(name)) for name in self.model.widths]


class Indices(TableFormat):
    """Each index counts from its own field's 0, as an embedding layer wants."""

    @staticmethod
    def laid_out(model: Model) -> Model:
        return model

    @staticmethod
    def check(fields: Sequence[Outline], ids: Sequence[str]) -> None:
        values = [f"{field.name}_{what}" for field in fields if field.has_values for what in ("value", "length")]
        _check_distinct(["label", *ids, *values, *(f"{field.name}_index" for field in fields)])

    def columns(self) -> list[OutputColumn]:
        columns = []
        for position, field in enumerate(self.model.fields):
            columns.append(OutputColumn(f"{field.name}_index", "index", [position]))
            if field.length:
                columns.append(OutputColumn(f"{field.name}_length", "length", [position]))
            elif field.has_values:
                columns.append(OutputColumn(f"{field.name}_value", "value", [position]))
        return columns

    def side_files(self) -> dict[str, str]:
        sizes = [
            {
                "field": field.name,
                "group": field.group,
                "size": field.size,
                "index_column": f"{field.name}_index",
                "value_column": f"{field.name}_value" if field.has_values and not field.length else None,
                "is_list": field.is_bag,
            }
            | ({"length": field.length, "length_column": f"{field.name}_length"} if field.length else {})
            for field in self.model.fields
        ]
        return {"sizes.json": json.dumps(sizes, indent=1) + "\n"}


def parquet_codec(compression: str) -> str:
    """The codec for a recipe's `output.compression`. Parquet has no bzip2, so gzip stands in."""
    return "snappy" if compression == "none" else "gzip"


def _check_distinct(names: Iterable[str]) -> None:
    name, count = Counter(name.lower() for name in names).most_common(1)[0]
    if count > 1:
        raise FeatureError(f"The output would have two columns named {name!r}. Rename a group, or drop that id.")
