"""One input on this machine."""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial

from ctr_features.job.conditions import Condition
from ctr_features.job.files import Source
from ctr_features.job.log import Log, RowCounts, no_labels
from ctr_features.job.storage import File, shown
from ctr_features.local import text_files
from ctr_features.local.checking import Checker, numbered
from ctr_features.local.chunks import Chunk
from ctr_features.local.side_files import json_line
from ctr_features.local.spill import Place, Spill
from ctr_features.local.storage import LocalStorage
from ctr_features.local.text_files import TextFile
from ctr_features.local.threads import Workers
from ctr_features.local.typed_files import TypedFile
from ctr_features.logs.layout import Layout
from ctr_features.model.schema import Spec
from ctr_features.serving.factors import Factor
from ctr_features.serving.raw_rows import RawRows, Reading, joined_rows


class LocalLog(Log):
    storage: LocalStorage

    def __init__(self, name: str, paths: Sequence[str], spec: Spec, skips_bad_rows: bool, workers: Workers) -> None:
        super().__init__(LocalStorage(), name, paths, spec, skips_bad_rows)
        self.workers = workers
        self.chunks: list[Chunk] = []
        self._readers: list[TextFile | TypedFile] = []
        self._bad_rows: list[Place] = []
        self._top_headings = 0
        self._selections: dict[tuple[Condition, ...], list[Chunk]] = {}

    @cached_property
    def spill(self) -> Spill:
        self.storage.make_folder(self.scratch)
        return Spill(shown(self.scratch))

    def open(self, spec: Spec) -> None:
        self.spec = spec
        for source in self.sources:
            if source.kind == "text":
                self._readers.append(text := TextFile(source, spec))
                layout = text.layout
                self._top_headings += len(layout.headings) if isinstance(layout, Layout) else 0
                names = layout.columns if isinstance(layout, Layout) else [spec.input.label]
            else:
                self._readers.append(reader := TypedFile(source, spec))
                names = list(reader.paths)
            if self.needs_label and spec.input.label not in (*names, *source.folder_columns(spec)):
                raise no_labels(source.name, spec.input)

    def selected(self, conditions: tuple[Condition, ...]) -> list[Chunk]:
        """The same chunks each time, so that what the fit has kept in them serves for encoding too."""
        if conditions not in self._selections:
            chunks = self.workers.map(lambda chunk: chunk.meeting(conditions), self.chunks)
            self._selections[conditions] = [chunk for chunk in chunks if chunk.size]
        return self._selections[conditions]

    def write_rejected(self, folder: str) -> list[File]:
        rows = (row for place in self._bad_rows for row in self.spill.get(place))
        lines = (
            json_line({"file": row.file, "line": row.line, "reason": row.reason, "text": row.text}) for row in rows
        )
        return [self.storage.write_blocks(f"{folder}/rows", lines)]

    def _typed_names(self) -> list[str]:
        return TypedFile.schema(self.sources[0]).names

    def _check(self) -> None:
        checker = Checker(self.spec, self.needs_label, self.spill)
        chunks, labels, rejected, headings = [], set(), 0, self._top_headings
        for checked in self.workers.map(lambda reading: checker(reading()), self._readings()):
            if checked.bad_rows and (self.skips_bad_rows or not rejected):
                self._bad_rows.append(self.spill.put(checked.bad_rows))
            chunks.append(checked.chunk)
            labels |= checked.labels
            rejected, headings = rejected + len(checked.bad_rows), headings + checked.headings
        self.chunks = numbered(chunks)
        counts = RowCounts(sum(chunk.size for chunk in chunks) + rejected, rejected, headings, labels)
        self._accept(counts, lambda: self.spill.get(self._bad_rows[0])[0])

    def _readings(self) -> Iterator[Reading]:
        """Small files are read together, as each chunk has a cost of its own and makes a part file."""
        together: list[Reading] = []
        size, most = 0, text_files.BLOCK_BYTES // 4  # they may be compressed
        for reader in self._readers:
            source = reader.source
            if together and size + source.size > most:
                yield partial(_read_all, together)
                together, size = [], 0
            readings = (partial(self._with_folders, source, reading) for reading in reader.readings())
            if source.size > most:
                yield from readings
            else:
                together += readings
                size += source.size
        if together:
            yield partial(_read_all, together)

    def _with_folders(self, source: Source, reading: Reading) -> RawRows:
        raw, columns = reading(), source.folder_columns(self.spec).items()
        return raw._replace(
            cells=raw.cells | {name: Factor.constant(source.folder_cells[key], raw.size) for name, key in columns}
        )


def _read_all(readings: Sequence[Reading]) -> RawRows:
    return joined_rows([reading() for reading in readings])
