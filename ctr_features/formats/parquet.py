"""Parquet, with a sparse vector for each group or a plain column for each field."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence

from ctr_features.errors import FeatureError
from ctr_features.formats.base import Format, Outline, OutputColumn, RowSql, vector_sql
from ctr_features.model.fields import ONE


class Vectors(Format):
    extension = "parquet"

    @staticmethod
    def check(fields: Sequence[Outline], ids: Sequence[str]) -> None:
        _check_distinct(["label", *ids, *{field.group for field in fields}])

    def columns(self, row: RowSql, label: str) -> list[OutputColumn]:
        vectors = [OutputColumn(name, self._json(row, name), is_vector=True) for name in self.model.widths]
        return [OutputColumn("label", label), *vectors]

    def _json(self, row: RowSql, name: str) -> str:
        fields = self.group(name)
        pairs, indices = vector_sql(row, fields)
        indices = f"CAST(IF({pairs} IS NULL, {indices}, {pairs}.i) AS STRING)"
        ones = f"'[{','.join('1' * len(fields))}]'"
        values = f"IF({pairs} IS NULL, {ones}, CAST(transform({pairs}, p -> p.v / {ONE}D) AS STRING))"
        head = f'{{"vector":{{"type":0,"size":{self.model.widths[name]},"indices":'
        return f"""concat('{head}', {indices}, ',"values":', {values}, '}}}}')"""


class Indices(Format):
    """Each index counts from its own field's 0, as an embedding layer wants."""

    extension = "parquet"

    @staticmethod
    def check(fields: Sequence[Outline], ids: Sequence[str]) -> None:
        values = [f"{field.name}_value" for field in fields if field.has_values]
        _check_distinct(["label", *ids, *values, *(f"{field.name}_index" for field in fields)])

    def columns(self, row: RowSql, label: str) -> list[OutputColumn]:
        columns = [OutputColumn("label", label)]
        for field in self.model.fields:
            if field.is_bag:
                index = f"transform({row.pairs(field)}, p -> p.i - {field.offset})"
                value = f"transform({row.pairs(field)}, p -> p.v / {ONE}D)"
            else:
                index, value = f"{row.index(field)} - {field.offset}", f"{row.value(field)} / {ONE}D"
            columns.append(OutputColumn(f"{field.name}_index", index))
            if field.has_values:
                columns.append(OutputColumn(f"{field.name}_value", value))
        return columns

    def side_files(self) -> dict[str, str]:
        sizes = [
            {
                "field": field.name,
                "group": field.group,
                "size": field.size,
                "index_column": f"{field.name}_index",
                "value_column": f"{field.name}_value" if field.has_values else None,
                "is_list": field.is_bag,
            }
            for field in self.model.fields
        ]
        return {"sizes.json": json.dumps(sizes, indent=1) + "\n"}


def _check_distinct(names: Iterable[str]) -> None:
    name, count = Counter(name.lower() for name in names).most_common(1)[0]
    if count > 1:
        raise FeatureError(f"The output would have two columns named {name!r}. Rename a group, or drop that id.")
