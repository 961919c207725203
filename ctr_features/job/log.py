"""One input of a run. An engine reads it, and the rules for what it finds are here."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

from ctr_features.errors import BadInput, FeatureError, NoInput, failing_as
from ctr_features.job.files import Source, inspect, list_files
from ctr_features.job.storage import File, Storage, in_parallel, shown
from ctr_features.logs.names import is_inside
from ctr_features.logs.text_rows import BadRow
from ctr_features.model.schema import NO_LABEL, Input, Spec, fold_name


class RowCounts(NamedTuple):
    read: int
    rejected: int
    headings: int  # the titles and headers that were dropped
    labels: set[int]  # which of 1, 0 and -1 occur


class Log(ABC):
    """Call `find_files`, `open` and `checked`, in that order."""

    def __init__(self, storage: Storage, name: str, paths: Sequence[str], spec: Spec, skips_bad_rows: bool) -> None:
        self.storage, self.name, self.paths, self.spec = storage, name, paths, spec
        self.skips_bad_rows, self.needs_label = skips_bad_rows, name == "train"
        self.sources: list[Source] = []
        self.counts: RowCounts | None = None

    @property
    def source(self) -> str:
        """The log's paths, as a message shows them."""
        return ", ".join(map(shown, self.paths))

    @cached_property
    def files(self) -> list[File]:
        return list_files(self.storage, self.paths)

    @cached_property
    def definition(self) -> list[str] | None:
        """What decides its rows and their order, beside its files. None if that cannot be known, as of some views."""
        return []

    def find_files(self, scratch: str) -> None:
        """Learns what each file is. `scratch` is a folder for the engine's own copies."""
        self.scratch = scratch
        sources = in_parallel(lambda numbered: self._inspect(*numbered), enumerate(self.files))
        self.sources = [source for source in sources if source.head or source.kind != "text"]
        if not self.sources:
            raise self._empty()

    def spelling(self, name: str) -> str | None:
        """How its table or its first file spells a column's name, if it has that column."""
        first = self.sources[0] if self.sources else None
        names = first.text_names(self.spec) if first and first.kind == "text" else self._typed_names()
        names += first.folder_cells if first else []
        return next((each for each in names if fold_name(each) == fold_name(name) or is_inside(name, each)), None)

    def checked(self) -> RowCounts:
        """Checks every row, if no other pass has."""
        while not self.counts:
            with failing_as(BadInput):
                self._check()
        return self.counts

    @abstractmethod
    def open(self, spec: Spec) -> None:
        """Refuses a wrong layout, before any long work."""

    @abstractmethod
    def write_rejected(self, folder: str) -> list[File]:
        """The bad rows in order, as JSON lines with the keys file, line, reason and text."""

    def release(self) -> None:  # noqa: B027
        """Frees what the engine has kept of it."""

    def blame(self, error: Exception) -> None:  # noqa: B027
        """If a pass failed on a damaged file that its error does not name, raises one that does."""

    @abstractmethod
    def _check(self) -> None:
        """Reads every row, and gives its counts to `_accept`."""

    @abstractmethod
    def _typed_names(self) -> list[str]:
        """The columns of its table, or of its first file if that is Parquet or ORC."""

    def _inspect(self, number: int, file: File) -> Source:
        return inspect(self.storage, file, file.path)

    def _accept(self, counts: RowCounts, first_bad_row: Callable[[], BadRow]) -> None:
        if not counts.read:
            raise self._empty()
        share = self.spec.input.max_bad_share
        allowed = math.floor(share * counts.read + 1e-9) if self.skips_bad_rows else 0
        if counts.rejected > min(allowed, counts.read - 1):
            bad = first_bad_row()
            place = f"{bad.file}, {bad.unit} {bad.line}: {bad.reason}."
            count = f"{counts.rejected:,} of {counts.read:,} rows {'is' if counts.rejected == 1 else 'are'} bad"
            if self.skips_bad_rows:
                raise BadInput(f"{count}, more than input.max_bad_share ({share:g}) allows. The first is in {place}")
            if (bad.unit, bad.line) == ("line", 1) and self.spec.input.label != NO_LABEL:
                place += " If that line is a header with other names, add --set input.header=ignore."
            remedy = "; --bad-rows skip sets such rows aside"
            if self.spec.input.label == NO_LABEL:
                remedy = f". This table's own settings go in [tables.{self.name.removeprefix('table-')}.input]"
            raise BadInput(f"{place} {count}{remedy}.")
        check_one_kind_of_negative(counts.labels, self.source, self.spec.input.label)
        self.counts = counts

    def _empty(self) -> FeatureError:
        return NoInput(f"{self.source} is empty: it has no rows. Check the path, and the job that wrote it.")


def no_labels(source: str, settings: Input) -> FeatureError:
    return FeatureError(
        f"{source} has no labels (no column {settings.label!r}), so it cannot be trained on. "
        "Give it as --test, or name its label with --set input.label=NAME."
    )


def check_one_kind_of_negative(labels: set[int], source: str, column: str) -> None:
    if {0, -1} <= labels:
        raise BadInput(
            f"{source} has both 0 and -1 in {column!r}, so one of them may not mean 'no click'. "
            "Use 0/1 or -1/1 alone, and drop the rows whose outcome is unknown."
        )
