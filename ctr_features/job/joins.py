"""What a joined table must be, so that a join neither adds a row nor outgrows a broadcast."""

from collections.abc import Sequence
from typing import Any

from ctr_features import limits
from ctr_features.errors import BadInput, FeatureError
from ctr_features.features.joins import JoinedTable
from ctr_features.model.durations import shown_time


def check_table_size(table: JoinedTable, source: str, rows: int) -> None:
    if rows > limits.VOCABULARY:
        raise FeatureError(
            f"tables.{table.name}: {source} has {rows:,} rows, past the limit of {limits.VOCABULARY:,}. "
            "Leave out the keys that the log no longer has, or join it to the log beforehand."
        )


def repeated_key(table: JoinedTable, source: str, key: Sequence[Any], valid_from: int, rows: int) -> FeatureError:
    when = f" from {shown_time(valid_from)}" if table.valid_from else ""
    remedy = "" if table.valid_from else f", or name the time from which each holds in tables.{table.name}.valid_from"
    return BadInput(
        f"tables.{table.name}: {source} has {rows:,} rows for {_shown(table, key)}{when}, so the join would repeat a "
        f"row of the log. Keep one{remedy}."
    )


def too_many_versions(table: JoinedTable, source: str, key: Sequence[Any], rows: int) -> FeatureError:
    return BadInput(
        f"tables.{table.name}: {source} has {rows:,} rows for {_shown(table, key)}, past the limit of "
        f"{limits.VERSIONS:,} for one key. Leave out the rows that change nothing."
    )


def _shown(table: JoinedTable, key: Sequence[Any]) -> str:
    return " and ".join(f"{column.name} = {value!r:.80}" for column, value in zip(table.keys, key, strict=True))
