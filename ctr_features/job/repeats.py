"""Marks of the rows that a model has counted, by which an update knows a log that it is given twice.

Each hour of rows leaves a mark, which depends on neither their order, their files' form nor their labels. A log with no
time is one hour, and then its files leave marks too, so that one of several can be known again. A day that was exported
anew has other marks, and is known by lying in hours that the model has counted to their end.
"""

import hashlib
from collections.abc import Mapping
from typing import NamedTuple

from ctr_features.errors import RepeatedInput
from ctr_features.job.log import Log
from ctr_features.job.storage import File, in_parallel
from ctr_features.model.cross_fitting import Digest
from ctr_features.model.durations import shown_time
from ctr_features.model.schema import Spec

HOUR = 3600
DIGEST_MASK = 2**30 - 1  # so that no sum of them overflows
_MARKED_COLUMNS, _MARKED_BYTES = 4, 1 << 16


class HourMark(NamedTuple):
    hour: int
    last: int  # its latest time
    rows: int
    checksum: int  # the sum of the rows' masked `row_digest`


def row_digest(spec: Spec) -> Digest:
    """With a time, a few more columns are enough, and each one costs a hash a row."""
    names = list(
        dict.fromkeys([*filter(None, [spec.input.time]), *spec.input.ids, *(each.name for each in spec.columns)])
    )
    return Digest("#mark", names[:_MARKED_COLUMNS] if spec.input.time else names, 0)


def file_marks(spec: Spec, log: Log) -> list[str]:
    def mark(file: File) -> str:
        return f"{file.size}-{hashlib.sha256(log.storage.read(file.path, _MARKED_BYTES)).hexdigest()[:16]}"

    return (
        []
        if spec.input.time
        else in_parallel(
            mark, [source.file for source in log.sources if len(source.head) != 1 or source.kind != "text"]
        )
    )


def check_is_new(known: Mapping[str, list], marks: Mapping[str, list], spec: Spec, source: str) -> None:
    earlier = [HourMark(*each) for each in known["hours"]]
    ends = {each.hour: each.last for each in sorted(earlier)}
    covered = [each for each in marks["hours"] if spec.input.time and each.last <= ends.get(each.hour, each.last - 1)]
    if repeated := sorted(set(marks["hours"]) & set(earlier)):
        which = f"the rows of the hour from {shown_time(repeated[0].hour * HOUR)}" if spec.input.time else "these rows"
    elif 2 * sum(each.rows for each in covered) > sum(each.rows for each in marks["hours"]):
        which = f"the hours that hold most of these rows, from {shown_time(covered[0].hour * HOUR)} on"
    elif set(marks["files"]) & set(known["files"]):
        which = "one of these files"
    else:
        return
    raise RepeatedInput(
        f"{source}: the model has already counted {which}. Give only new rows or, if it has seen none of these, add "
        "--as-new-rows. To replace rows that it has counted, update the model from before them."
    )
