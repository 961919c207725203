"""Marks of the rows that a model has counted, by which an update knows a log that it is given twice.

Each hour of rows leaves a mark, which depends on neither their order, their files' form nor their labels. A log with no
time is one hour, and then its files leave marks too, so that one of several can be known again.
"""

import hashlib
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from ctr_features.errors import RepeatedInput
from ctr_features.job.log import Log
from ctr_features.job.storage import File, in_parallel
from ctr_features.model.cross_fitting import Digest
from ctr_features.model.durations import shown_time
from ctr_features.model.schema import Spec

HOUR = 3600
DIGEST_MASK = 2**30 - 1  # so that no sum of them overflows
_MARKED_COLUMNS, _MARKED_BYTES = 3, 1 << 16


class HourMark(NamedTuple):
    hour: int
    rows: int
    checksum: int  # the sum of the rows' masked `row_digest`


def row_digest(spec: Spec) -> Digest:
    names = [*spec.input.ids, *(column.name for column in spec.columns if column.name != spec.input.time)]
    return Digest("#mark", [*filter(None, [spec.input.time]), *list(dict.fromkeys(names))[:_MARKED_COLUMNS]], 0)


def file_marks(spec: Spec, log: Log) -> list[str]:
    def mark(file: File) -> str:
        return f"{file.size}-{hashlib.sha256(log.storage.read(file.path, _MARKED_BYTES)).hexdigest()[:16]}"

    return [] if spec.input.time else in_parallel(mark, [source.file for source in log.sources])


def check_is_new(
    known: Mapping[str, list], hours: Iterable[HourMark], files: list[str], spec: Spec, source: str
) -> None:
    repeated = sorted(set(hours) & {HourMark(*each) for each in known["hours"]})
    if repeated or (files and set(files) <= set(known["files"])):
        which = f"the rows of the hour from {shown_time(repeated[0].hour * HOUR)}" if spec.input.time else "these rows"
        raise RepeatedInput(
            f"{source}: the model has already counted {which}, and would count them twice. Give only new rows. "
            "To encode these again, use `transform`, and to replace them, update the model from before them."
        )
