"""A joined table, from its files to the rows that the model keeps."""

import numpy as np
import pyarrow as pa

from ctr_features import limits
from ctr_features.features.joins import JoinedTable
from ctr_features.job.joins import check_table_size, repeated_key, too_many_versions
from ctr_features.local.chunks import Chunk
from ctr_features.local.log import LocalLog
from ctr_features.model.joins import joined_schema
from ctr_features.serving.hashing import text_digests
from ctr_features.serving.tables import arrow_schema


def read_joined(table: JoinedTable, log: LocalLog) -> pa.Table:
    check_table_size(table, log.source, log.checked().read)
    schema = arrow_schema(joined_schema([column.type for column in table.values]))

    def saved_rows(chunk: Chunk) -> pa.Table:
        keys = text_digests([chunk[column.name] for column in table.keys]).integers()
        times = chunk[table.valid_from.name].integers() if table.valid_from else np.zeros(chunk.size, np.int64)
        values = zip((chunk[column.name] for column in table.values), schema.types[2:], strict=True)
        return pa.table([keys, times, *(pa.array(v.listed(), kind).take(v.codes) for v, kind in values)], schema=schema)

    def key_of(digest: int) -> list[object]:
        row = int((rows["key"].to_numpy() == digest).argmax())
        chunk = next(chunk for chunk in reversed(log.chunks) if chunk.first_identity <= row)
        return [chunk[column.name].at([row - chunk.first_identity])[0] for column in table.keys]

    rows = pa.concat_tables(log.workers.map(saved_rows, log.chunks))
    digest, valid_from, count = _commonest(rows, ["key", "valid_from"])
    if count > 1:
        raise repeated_key(table, log.source, key_of(digest), valid_from, count)
    if table.valid_from and (found := _commonest(rows, ["key"]))[1] > limits.VERSIONS:
        raise too_many_versions(table, log.source, key_of(found[0]), found[1])
    return rows


def _commonest(rows: pa.Table, names: list[str]) -> list[int]:
    """Its values, and then its count."""
    groups = rows.group_by(names, use_threads=False).aggregate([([], "count_all")])
    place = int(groups["count_all"].to_numpy().argmax())
    return [groups[name][place].as_py() for name in (*names, "count_all")]
