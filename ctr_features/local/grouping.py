"""A group-by whose memory does not grow with its input."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache

import numpy as np
import pyarrow as pa

from ctr_features.local.spill import Place, Spill

MOST_ROWS = 2_000_000  # that are grouped at once
_BUCKET_BITS = 6


def grouped(
    tables: Iterable[pa.Table], keys: list[str], figures: dict[str, str], folder: str | None, depth: int = 0
) -> Iterator[pa.Table]:
    """One row for each group, in tables that share no value of the first key, which is a text.

    `figures` say how each other column is merged: by "sum", "min" or "max". Where the groups are too many, they are
    divided among buckets on disk in `folder`, and each bucket is grouped alone.
    """

    def merged(parts: list[pa.Table]) -> pa.Table:
        table = pa.concat_tables(parts).group_by(keys, use_threads=False).aggregate(list(figures.items()))
        return table.select([*keys, *(f"{name}_{how}" for name, how in figures.items())]).rename_columns(
            [*keys, *figures]
        )

    def set_aside(table: pa.Table) -> None:
        hashes = np.fromiter(map(hash, table[keys[0]].to_pylist()), np.int64, len(table))
        numbers = (hashes >> depth * _BUCKET_BITS & 2**_BUCKET_BITS - 1).astype(np.uint8)
        order, table = np.argsort(numbers, kind="stable"), table.combine_chunks()
        for number, rows in enumerate(np.split(order, np.bincount(numbers).cumsum()[:-1])):
            buckets[number].append(spill().put(table.take(rows)))

    spill = cache(lambda: Spill(folder))
    buckets: dict[int, list[Place]] = defaultdict(list)
    waiting: list[pa.Table] = []
    for table in tables:
        waiting.append(table)
        if sum(map(len, waiting)) > MOST_ROWS:
            waiting = [merged(waiting)]
            if len(waiting[0]) > MOST_ROWS // 2:
                set_aside(waiting.pop())
    if waiting and buckets:
        set_aside(merged(waiting))
    elif waiting:
        yield merged(waiting)
    waiting.clear()
    for places in buckets.values():
        yield from grouped(map(spill().get, places), keys, figures, folder, depth + 1)
