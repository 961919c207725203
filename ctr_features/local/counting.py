"""Counts of values and clicks."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctr_features.features.base import Counted, CountValues
from ctr_features.local import grouping
from ctr_features.model.lookups import MISSING
from ctr_features.serving.factors import Factor, combinations
from ctr_features.serving.tables import arrow_schema
from ctr_features.serving.tallies import tally_entries

_NO_CODE, _SHARED_CODE = 2**31 - 1, 2**31 - 2  # in place of a parent's code, for a value that had none of its own
_BY_RANK = [("code", "ascending"), ("count", "descending"), ("value", "ascending")]  # so that no code changes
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


def with_no_code(counts: pa.Table) -> pa.Table:
    return (
        counts
        if "code" in counts.column_names
        else counts.append_column("code", [np.full(len(counts), _NO_CODE, np.int32)])
    )


def earlier_counts(rows: pa.Table, request: CountValues) -> Iterator[pa.Table]:
    """A model's rows as counts, with the code of each value that it keeps."""
    rows = rows.filter(pc.greater(rows["count"], 0)).drop_columns("slot")
    is_own = pc.greater_equal(rows["code"], request.codes.first_value)
    codes = pc.if_else(is_own, rows["code"], pa.scalar(_SHARED_CODE, pa.int32())).fill_null(_NO_CODE)
    rows = rows.set_column(3, "code", codes)
    return (rows.slice(start, grouping.MOST_ROWS) for start in range(0, len(rows), grouping.MOST_ROWS))


class CodedValues(NamedTuple):
    rows: pa.Table  # of the table `values`
    rare_rows: pa.Table
    counted: Counted


def coded_values(groups: Iterable[pa.Table], slot: int, request: CountValues, keeps_rare: bool) -> CodedValues:
    """From all of an input's counts."""
    codes, none = request.codes, arrow_schema("values").empty_table().drop_columns("slot")
    frequent, folded, missing, rare, distinct, total = [none], [none], [none], [none], 0, 0
    coded_before = 0
    for table in groups:
        if "code" in table.column_names:
            old = table["code"].to_numpy()
            coded_before += _rows(table.filter(old != _NO_CODE))
            table = table.set_column(3, "code", [np.where(old == _SHARED_CODE, _NO_CODE, old)])
        table = with_no_code(table)
        distinct, total = distinct + len(table), total + _rows(table)
        missing.append(table.filter(is_missing := pc.equal(table["value"], "")))
        table = table.filter(pc.invert(is_missing)) if request.reserves_missing and len(missing[-1]) else table
        may_have_code = pc.greater_equal(table["count"], request.floor)
        rare += [table.filter(pc.invert(may_have_code))] if keeps_rare else []
        table = table.filter(may_have_code)
        is_frequent = pc.greater_equal(table["count"], request.min_frequency)
        frequent.append(table.filter(is_frequent))
        folded.append(table.filter(pc.invert(is_frequent)))
        if not keeps_rare and sum(map(len, frequent)) > max(2 * request.limit, grouping.MOST_ROWS):
            frequent = [_ranked(frequent).slice(0, request.limit)]
    ranked, shared, empty = _ranked(frequent), _ranked(folded), pa.concat_tables(missing)
    kept = ranked.slice(0, request.limit)
    parts = [
        (kept, np.arange(len(kept)) + codes.first_value),
        (shared, shared["count"].to_numpy() - request.floor + codes.first_folded),
    ]
    borderline = sum(_rows(part.filter(pc.equal(part["count"], request.floor))) for part, _ in parts)
    if request.reserves_missing:  # it needs its row even if it was never seen
        parts.append((empty or pa.table([[""], [0], [0], [0]], schema=none.schema), np.array([MISSING])))
    rows = pa.concat_tables(_in_slot("values", slot, [*part.columns[:3], part_codes]) for part, part_codes in parts)
    others = pa.concat_tables([*rare, ranked.slice(len(kept))])
    listed = kept.slice(0, request.most_listed)
    commonest = list(zip(listed["value"].to_pylist(), listed["count"].to_pylist(), strict=True))
    counted = Counted(
        slot, len(kept), distinct, total, total - _rows(rows), _rows(empty), commonest, borderline, coded_before
    )
    return CodedValues(rows, _in_slot("values", slot, [*others.columns[:3], pa.nulls(len(others))]), counted)


def earlier_tallies(rows: pa.Table) -> pa.Table:
    """A model's rows as `chunk_tallies` gives them."""
    owners, parts, counts, clicks = tally_entries(rows)
    columns = [
        rows["value"].take(owners),
        parts.astype(np.int64),
        counts,
        clicks,
        *[np.zeros(len(parts), np.int64)] * 2,
    ]
    return pa.table(columns, ["value", "part", *TALLY_FIGURES])


def kept_and_rare_tallies(rows: pa.Table, min_frequency: int) -> tuple[pa.Table, pa.Table]:
    lasts = pc.list_value_length(rows["counts"]).to_numpy().cumsum(dtype=np.int64) - 1
    is_kept = pc.list_flatten(rows["counts"]).to_numpy().take(lasts) >= min_frequency
    return rows.filter(is_kept), rows.filter(~is_kept)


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


def _ranked(tables: list[pa.Table]) -> pa.Table:
    return pa.concat_tables(tables).combine_chunks().sort_by(_BY_RANK)


def _rows(table: pa.Table) -> int:
    return pc.sum(table["count"], min_count=0).as_py()


def _in_slot(table: str, slot: int, columns: list[Any]) -> pa.Table:
    schema = arrow_schema(table)
    return pa.table([np.full(len(columns[0]), slot), *columns], schema.names).cast(schema)
