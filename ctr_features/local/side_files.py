"""The ids and `counts.csv`, spelled as Spark spells them."""

import json
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ctr_features.job import counts_csv
from ctr_features.model.model import Model
from ctr_features.model.schema import Column
from ctr_features.serving.factors import Factor, apply
from ctr_features.serving.lines import text_bytes

_ID_TYPES = {
    "integer": pa.int64(),
    "number": pa.float64(),
    "time": pa.timestamp("s", "UTC"),
    "list": pa.list_(pa.string()),
}
_as_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


def json_line(members: dict[str, Any]) -> bytes:
    return f"{_as_json(members)}\n".encode(errors="replace")


def id_array(column: Column, values: Factor) -> pa.Array:
    if column.type not in _ID_TYPES:
        return pc.if_else(pc.equal(texts := values.texts(), ""), None, texts).take(values.codes)
    array = pa.array(values.listed(), _ID_TYPES[column.type]).take(values.codes)
    return array.cast(pa.timestamp("us", "UTC")) if column.type == "time" else array


def id_lines(ids: Sequence[tuple[Column, Factor]]) -> pa.Buffer:
    pieces: list[Any] = []
    for column, values in ids:
        spell = {"time": _json_time, "number": _json_number}.get(column.type, _as_json)
        texts = [spell(value) if value not in (None, "") else "null" for value in values.listed()]
        pieces += [f"{',' if pieces else '{'}{_as_json(column.name)}:", pa.array(texts, pa.string()).take(values.codes)]
    return text_bytes(pc.binary_join_element_wise(*pieces, "}\n", ""))


def count_lines(model: Model, values: pa.Table) -> Iterator[pa.Buffer]:
    parts = []
    for slot, (name, first_value) in counts_csv.counted_fields(model).items():
        rows = values.filter(pc.and_(pc.equal(values["slot"], slot), pc.greater(values["count"], 0)))
        rows = rows.filter(pc.or_(pc.greater_equal(rows["code"], first_value), pc.equal(rows["value"], "")))
        parts.append(rows.append_column("name", pa.repeat(_spreadsheet_text(pa.array([name]))[0], len(rows))))
    ordered = (
        pa.concat_tables(parts).combine_chunks().sort_by([(key, "ascending") for key in ("count", "slot", "value")])
    )
    for rows in filter(len, ordered.to_batches(100_000)):
        counts, clicks = rows["count"].to_numpy(), rows["clicks"].to_numpy()
        figures = apply(_count_figures, [Factor.of_integers(counts), Factor.of_integers(clicks)])
        cells = rows["name"], _spreadsheet_text(rows["value"]), figures.texts().take(figures.codes)
        yield text_bytes(pc.binary_join_element_wise(*cells, ","))


def _count_figures(count: int, clicks: int) -> str:
    ratio = f"{clicks / count:.5f}"
    return f"{count - clicks},{clicks},{count},{ratio[:3]}{ratio[3:].rstrip('0')}\n"


def _spreadsheet_text(texts: pa.Array) -> pa.Array:
    def match(pattern: str) -> pa.Array:
        return pc.match_substring_regex(texts, rf"\A(?:{pattern})\z")

    is_formula = pc.and_not(match(counts_csv.FORMULA), match(counts_csv.PLAIN_NUMBER))
    texts = pc.if_else(is_formula, pc.binary_join_element_wise("'", texts, ""), texts)
    quoted = pc.binary_join_element_wise('"', '"', pc.replace_substring(texts, '"', '""'))
    return pc.if_else(match(counts_csv.NEEDS_QUOTES), quoted, texts)


def _json_time(seconds: int) -> str:
    time = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=seconds)
    return f'"{time.isoformat(timespec="milliseconds").replace("+00:00", "Z")}"'


def _json_number(number: float) -> str:
    """As Java prints it."""
    if number == 0 or 1e-3 <= abs(number) < 1e7:
        return repr(number)
    digits, _, exponent = f"{Decimal(repr(number)).normalize():E}".partition("E")
    return f"{digits if '.' in digits else digits + '.0'}E{int(exponent)}"
