"""Has Arrow parse a block of JSON lines, where that surely gives what `logs/json_lines.py` would."""

from collections.abc import Collection, Iterable

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from ctr_features.logs.json_lines import JsonLayout, json_objects
from ctr_features.logs.names import Path
from ctr_features.logs.streams import text_lines
from ctr_features.model.schema import fold_name
from ctr_features.serving.cells import NOT_ARROW, distinct_cells
from ctr_features.serving.delimited import as_array, block_matches, may_have_long_line
from ctr_features.serving.factors import Factor

_SAMPLE_BYTES = 1 << 16
_ONE_TO_A_LINE = r"\A(?:\{[^\r\n]*\}(?:\r?\n|\z))+\z"
_ODD_NUMBERS = r"[:,\[]\s*(?:-?Inf[^i]|-NaN)"  # Arrow takes them, and Python does not


def json_cells(block: bytes, layout: JsonLayout, numbers: Collection[str]) -> dict[str, Factor] | None:
    """`numbers` are the columns of that type. In any other, a float may be a long integer that has lost digits."""
    if may_have_long_line(block) or block_matches(block, _ODD_NUMBERS):
        return None
    try:
        as_array(block, pa.string()).validate(full=True)
        if not block_matches(block, _ONE_TO_A_LINE):
            return None
        # The first lines' types are given, as Arrow would take a text that looks like a date for one.
        sample = pa.array(json_objects(text_lines([block[:_SAMPLE_BYTES]])))
        schema = pa.schema(each for each in sample.type if "null" not in str(each.type))
        table = pyarrow.json.read_json(
            pa.py_buffer(block), pyarrow.json.ReadOptions(use_threads=False), pyarrow.json.ParseOptions(schema)
        )
        table.validate(full=True)
        objects = table.to_struct_array()
        columns = {name: _column(objects, paths) for name, paths in layout.paths}
    except NOT_ARROW:
        return None
    kinds = {name: str(column.type) for name, column in columns.items()}
    is_sure = not any("timestamp" in kind or ("double" in kind and name not in numbers) for name, kind in kinds.items())
    if not is_sure or len(table) != block.count(b"\n") + (not block.endswith(b"\n")):
        return None
    return {name: distinct_cells(column) for name, column in columns.items()}


def _column(objects: pa.ChunkedArray, paths: Iterable[Path]) -> pa.ChunkedArray:
    found = [column for path in paths for column in _members(objects, path)]
    if len(found) > 1 or (found and "struct" in str(found[0].type)):
        raise ValueError("it is spelled in several ways, or is not a plain value")
    return found[0] if found else pa.nulls(len(objects), pa.string())


def _members(values: pa.ChunkedArray, path: Path) -> list[pa.ChunkedArray]:
    if not (path and pa.types.is_struct(values.type)):
        return [] if path else [values]
    places = [place for place, each in enumerate(values.type) if fold_name(each.name) == fold_name(path[0])]
    if len(places) > 1:
        raise ValueError("it is spelled in several ways")
    return [found for place in places for found in _members(pc.struct_field(values, [place]), path[1:])]
