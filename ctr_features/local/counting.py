"""Counts of values and clicks."""

from collections.abc import Iterable
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctr_features.features.base import Counted, CountValues
from ctr_features.local import grouping
from ctr_features.model.lookups import MISSING
from ctr_features.serving.factors import Factor, combinations
from ctr_features.serving.tables import arrow_schema

_BY_RANK = [("count", "descending"), ("value", "ascending")]
COUNT_FIGURES = {"count": "sum", "clicks": "sum"}
TALLY_FIGURES = COUNT_FIGURES | {"lowest_id": "min", "highest_id": "max"}


def chunk_counts(values: Factor, labels: np.ndarray, is_list: bool) -> pa.Table:
    """A list counts once for each of its distinct items."""
    counts, clicks = _rows_and_clicks(values.codes, labels, len(values.distinct))
    if is_list:
        lists = [dict.fromkeys(items) for items in values.listed()]
        counts, clicks = (np.repeat(each, list(map(len, lists))) for each in (counts, clicks))
        texts = pa.array(list(chain.from_iterable(lists)), pa.string())
    else:
        texts = values.texts()
    table = pa.table({"value": texts, "count": counts, "clicks": clicks})
    return table if counts.all() else table.filter(counts > 0)


def coded_values(groups: Iterable[pa.Table], slot: int, request: CountValues) -> tuple[pa.Table, Counted]:
    """The rows of the `values` table, from all of an input's counts."""
    codes, none = request.codes, arrow_schema("values").empty_table().select(["value", "count", "clicks"])
    frequent, folded, missing, distinct, total = [none], [none], [none], 0, 0
    for table in groups:
        distinct, total = distinct + len(table), total + _rows(table)
        missing.append(table.filter(is_missing := pc.equal(table["value"], "")))
        may_have_code = pc.greater_equal(table["count"], request.floor)
        table = table.filter(pc.and_not(may_have_code, is_missing) if request.reserves_missing else may_have_code)
        is_frequent = pc.greater_equal(table["count"], request.min_frequency)
        frequent.append(table.filter(is_frequent))
        folded.append(table.filter(pc.invert(is_frequent)))
        if sum(map(len, frequent)) > max(2 * request.limit, grouping.MOST_ROWS):
            frequent = [_commonest(frequent, request.limit)]
    kept, rare, empty = (
        _commonest(frequent, request.limit),
        pa.concat_tables(folded).sort_by(_BY_RANK),
        pa.concat_tables(missing),
    )
    parts = [
        (kept, np.arange(len(kept)) + codes.first_value),
        (rare, rare["count"].to_numpy() - request.floor + codes.first_folded),
    ]
    if request.reserves_missing:  # it needs its row even if it was never seen
        parts.append((empty or pa.table([[""], [0], [0]], schema=none.schema), np.array([MISSING])))
    rows = pa.concat_tables(_in_slot("values", slot, [*part.columns, part_codes]) for part, part_codes in parts)
    listed = kept.slice(0, request.most_listed)
    commonest = list(zip(listed["value"].to_pylist(), listed["count"].to_pylist(), strict=True))
    return rows, Counted(slot, len(kept), distinct, total, total - _rows(rows), _rows(empty), commonest)


def chunk_tallies(keys: Factor, parts: np.ndarray, identities: np.ndarray, labels: np.ndarray) -> pa.Table:
    codes, (keys, own_parts) = combinations([keys, Factor.of_integers(parts)])
    counts, clicks = _rows_and_clicks(codes, labels, len(keys.codes))
    lowest, highest = _extremes(codes, identities, identities, len(counts))
    columns = [keys.texts().take(keys.codes), own_parts.integers(), counts, clicks, lowest, highest]
    return pa.table(columns, ["value", "part", *TALLY_FIGURES])


def tally_rows(groups: Iterable[pa.Table], slot: int, min_frequency: int) -> tuple[pa.Table, int, bool]:
    """The rows of the `tallies` table, and the `most` and `is_undivided` of a `Clicks`."""
    tables, most, is_mixed, is_divided = [arrow_schema("tallies").empty_table()], 0, False, False
    for table in groups:
        values = pc.dictionary_encode(table["value"].combine_chunks())
        codes, size = values.indices.to_numpy(), len(values.dictionary)
        parts, counts, clicks, lowest, highest = (column.to_numpy() for column in table.columns[1:])
        all_counts, all_clicks = (np.bincount(codes, each, size).astype(np.int64) for each in (counts, clicks))
        is_kept = all_counts >= min_frequency
        most = max(most, int(all_counts[is_kept].max(initial=0)))
        is_mixed |= bool((is_kept & (all_clicks > 0) & (all_clicks < all_counts)).any())
        is_divided |= bool((is_kept & np.less(*_extremes(codes, lowest, highest, size))).any())

        entries = np.flatnonzero(is_kept[codes])
        entries = entries[np.argsort((codes[entries].astype(np.int64) << 32) + parts[entries])]
        lengths = np.bincount(codes, minlength=size)[is_kept]
        lists = [parts[entries], *(_running_sums(each[entries], lengths) for each in (counts, clicks))]
        columns = [pa.ListArray.from_arrays(np.append(0, lengths.cumsum()), items) for items in lists]
        tables.append(_in_slot("tallies", slot, [values.dictionary.filter(is_kept), *columns]))
    return pa.concat_tables(tables).sort_by("value"), most, is_mixed and not is_divided


def _rows_and_clicks(codes: np.ndarray, labels: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    by_label = np.bincount(codes.astype(np.intp) * 2 + labels, minlength=2 * size)
    return by_label[::2] + by_label[1::2], by_label[1::2].copy()


def _extremes(codes: np.ndarray, lows: np.ndarray, highs: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    lowest, highest = np.full(size, 2**63 - 1), np.full(size, -(2**63))
    np.minimum.at(lowest, codes, lows)
    np.maximum.at(highest, codes, highs)
    return lowest, highest


def _running_sums(numbers: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Running sums that start anew with each run of the given lengths."""
    sums = numbers.cumsum()
    return sums - np.repeat((sums - numbers)[lengths.cumsum() - lengths], lengths)


def _commonest(tables: list[pa.Table], most: int) -> pa.Table:
    return pa.concat_tables(tables).combine_chunks().sort_by(_BY_RANK).slice(0, most)


def _rows(table: pa.Table) -> int:
    return pc.sum(table["count"], min_count=0).as_py()


def _in_slot(table: str, slot: int, columns: list[Any]) -> pa.Table:
    schema = arrow_schema(table)
    return pa.table([np.full(len(columns[0]), slot), *columns], schema.names).cast(schema)
