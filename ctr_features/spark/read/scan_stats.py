"""What the first pass over a log learns. Each row gives a short note, and Spark counts the notes by value."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import NamedTuple

from ctr_features.spark import sql
from ctr_features.spark.read.scans import ENTANGLED, HEADING, Reading
from ctr_features.spark.sql.cells import BAD, first_kind
from ctr_features.spark.sql.rows import Rows

_UNLABELLED = "?"
_LABEL_KINDS = {0: "0", 1: "1", -1: "-"}
Notes = Iterable[tuple[str, int]]


class RowCheck(NamedTuple):
    """The check of every row, which can share a pass that counts: `note` is counted by value, for `accept`.

    That returns whether all of `rows` were good. If not, whatever else that pass counted must be counted again.
    """

    rows: Rows
    note: str
    accept: Callable[[Notes], bool]


class FileSplit(NamedTuple):
    """Sorts into the input's order."""

    file_rank: int
    start: int


def note_sql(reading: Reading) -> str:
    """A row's note: its kind, its partition (negated if the line is unusual), and on a first row its split."""
    rows, origin, is_unusual = reading
    labels = [(f"{rows.signed_label} = {label}", f"'{kind}'") for label, kind in _LABEL_KINDS.items()]
    kind = first_kind(rows.checks, sql.case(labels, f"'{_UNLABELLED}'"))
    partition = f"CAST(IF({is_unusual}, ~spark_partition_id(), spark_partition_id()) AS STRING)"
    return f"concat_ws(' ', {kind}, {partition}, {origin})"


class ScanStats:
    def __init__(self, notes: Notes, split_named: Callable[[str], FileSplit]) -> None:
        kinds: Counter[str] = Counter()
        splits = {}
        bad_partitions: dict[str, set[int]] = {BAD: set(), ENTANGLED: set()}
        self.good_rows: Counter[int] = Counter()  # by partition
        self.all_usual = True
        for note, count in notes:
            kind, number, *origin = note.split(" ", 2)
            partition = max(int(number), ~int(number))
            self.all_usual &= partition == int(number) and kind not in (BAD, ENTANGLED, HEADING)
            kinds[kind] += count
            if origin:
                splits[partition] = split_named(origin[0])
            if kind in bad_partitions:
                bad_partitions[kind].add(partition)
            elif kind != HEADING:
                self.good_rows[partition] += count
        self.headings = kinds.pop(HEADING, 0)  # those that come again below a file's first row
        self.read, self.rejected = kinds.total(), kinds[BAD]
        self.labels = {label for label, kind in _LABEL_KINDS.items() if kinds[kind]}
        self.order = sorted(splits, key=lambda partition: (splits[partition], partition))
        self.bad_files, self.entangled_files = (
            sorted({splits[partition].file_rank for partition in bad_partitions[kind]}) for kind in (BAD, ENTANGLED)
        )

    @property
    def all_good(self) -> bool:
        return not (self.rejected or self.headings)

    @property
    def starts(self) -> list[int]:
        """By partition, how many good rows come before it."""
        starts, before = [0] * (max(self.order) + 1), 0
        for partition in self.order:
            starts[partition] = before
            before += self.good_rows[partition]
        return starts
