"""A joined table, from its typed rows to those that the model keeps."""

from pyspark.sql import DataFrame, Row
from pyspark.sql import functions as F

from ctr_features import limits
from ctr_features.features.joins import JoinedTable
from ctr_features.job.joins import check_table_size, repeated_key, too_many_versions
from ctr_features.spark import sql
from ctr_features.spark.sql.rows import Rows
from ctr_features.spark.sql.steps import Values


def joined_rows(table: JoinedTable, rows: Rows) -> DataFrame:
    """The saved columns, and the key's own values as `spelled`."""
    values, keys = Values(rows, table.columns, [], {}), [column.name for column in table.keys]
    columns = {"key": values.digest(*keys), "valid_from": values[table.valid_from.name] if table.valid_from else "0L"}
    columns |= {f"c{position}": values[column.name] for position, column in enumerate(table.values)}
    return rows.frame.select(
        columns | {"spelled": sql.call("struct", (f"{values[key]} AS k{n}" for n, key in enumerate(keys)))}
    )


def check_joined_rows(table: JoinedTable, rows: DataFrame, source: str) -> None:
    def commonest(*names: str) -> Row:
        groups = rows.groupBy(*names).agg(F.count("*").alias("rows"), F.first("spelled").alias("spelled"))
        return groups.orderBy(F.desc("rows"), *names).first()  # type: ignore[return-value]

    check_table_size(table, source, size := rows.count())
    if size and (found := commonest("key", "valid_from")).rows > 1:
        raise repeated_key(table, source, found.spelled, found.valid_from, found.rows)
    if size > limits.VERSIONS and table.valid_from and (found := commonest("key")).rows > limits.VERSIONS:
        raise too_many_versions(table, source, found.spelled, found.rows)
