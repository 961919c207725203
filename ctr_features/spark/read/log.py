"""One input in Spark: its scans, its bad rows, and the order of its rows."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property, reduce
from urllib.parse import unquote

from pyspark.sql import DataFrame

from ctr_features.errors import FeatureError
from ctr_features.job.conditions import Condition
from ctr_features.job.files import Source, inspect, list_files, partition_folders
from ctr_features.job.log import Log, RowCounts
from ctr_features.job.options import TABLE_PREFIX
from ctr_features.job.storage import File, in_parallel, shown
from ctr_features.logs.kinds import unreadable
from ctr_features.logs.layout import Layout
from ctr_features.logs.text_rows import BadRow
from ctr_features.model.schema import Spec
from ctr_features.spark import sql
from ctr_features.spark.blocks import Blocks
from ctr_features.spark.failures import is_from_spark
from ctr_features.spark.parts import Parts, write_parts
from ctr_features.spark.read import catalog, files
from ctr_features.spark.read.converting import ConvertedScan, convert
from ctr_features.spark.read.file_scans import file_scans
from ctr_features.spark.read.scan_stats import FileSplit, Notes, RowCheck, ScanStats, note_sql
from ctr_features.spark.read.scans import HEADING, POSITION, SPLIT, Reading, Scan, read_scan, read_scans
from ctr_features.spark.read.text_scans import DelimitedScan, TextScan
from ctr_features.spark.session import Cluster
from ctr_features.spark.sql.cells import any_fails, first_kind, first_reason
from ctr_features.spark.sql.rows import Rows
from ctr_features.spark.storage import unglobbed
from ctr_features.spark.timelines import BlockRows


class SparkLog(Log):
    def __init__(self, cluster: Cluster, name: str, paths: Sequence[str], spec: Spec, skips_bad_rows: bool) -> None:
        super().__init__(cluster.storage, name, paths, spec, skips_bad_rows)
        self.cluster = cluster
        self.size = 0  # of what Spark reads
        self.stats: ScanStats | None = None
        self._scans: list[Scan] = []
        self._ranks: dict[str, int] = {}  # of each file that Spark reads, in the input's order
        self._readings: dict[bool, Reading] = {}
        self._in_blocks: dict[tuple[Condition, ...], BlockRows] = {}
        self._kept: list[DataFrame] = []

    @property
    def table(self) -> str | None:
        tables = [path.removeprefix(TABLE_PREFIX) for path in self.paths if path.startswith(TABLE_PREFIX)]
        if tables and len(self.paths) > 1:
            raise FeatureError(f"--{self.name} takes one table alone. Make a view that unites the inputs.")
        return tables[0] if tables else None

    @cached_property
    def definition(self) -> list[str] | None:
        return catalog.repeatable_definition(self.cluster.spark, self.table) if self.table else []

    @cached_property
    def files(self) -> list[File]:
        if self.table:
            paths = sorted(map(_plain_path, self._table_data.inputFiles()))
            return [file for found in in_parallel(self.cluster.storage.files, paths) for file in found]
        return list_files(self.storage, self.paths)

    def find_files(self, scratch: str) -> None:
        cluster, self.scratch = self.cluster, scratch
        if not self.table:
            super().find_files(scratch)
            self.sources = files.unpack(cluster.spark, cluster.storage, self.sources, cluster.cores, scratch)

    def open(self, spec: Spec) -> None:
        cluster, self.spec = self.cluster, spec
        read: Sequence[File | Source] = self.sources or self.files
        if self.table:
            scan = Scan(self._table_data, f"table {self.table}")
            if self.definition is None:
                with cluster.adapting():
                    scan, read = catalog.copy_table(cluster.storage, scan, spec, self.needs_label, self.scratch)
            self._scans = [scan]
        else:
            self._scans = file_scans(cluster.spark, self.sources, spec)
        self._ranks = {file.path: rank for rank, file in enumerate(read)}
        self.size = sum(file.size for file in read)
        self._reading()  # a wrong layout is refused now, before any long work

    def row_check(self) -> RowCheck:
        reading = self._reading()
        return RowCheck(reading.rows, note_sql(reading), self._accept_notes)

    def rows(self, conditions: Iterable[Condition] = ()) -> Rows:
        """The good rows. A row's identity is its number among them, however the files divide them."""
        self.checked()
        assert self.stats
        rows = self._reading().rows
        if not self.stats.all_good:
            rows = rows.where(f"NOT {any_fails(rows.checks)}")
        starts = sql.integers(self.stats.starts, "BIGINT")
        frame, identity = rows.frame.pinned(f"{starts}[spark_partition_id()] + {POSITION}")
        return replace(rows, frame=frame, identity=identity).meeting(conditions)

    def in_blocks(self, conditions: tuple[Condition, ...]) -> BlockRows:
        """The same object each time, so that the history that a fit has given it serves for encoding too."""
        if conditions not in self._in_blocks:
            rows = self.rows(conditions)
            self._in_blocks[conditions] = BlockRows(rows, rows.identity, self._blocks, self._keep)
        return self._in_blocks[conditions]

    def release(self) -> None:
        for data in reversed(self._kept):
            data.unpersist()

    def in_order(self, parts: Parts) -> list[File]:
        assert self.stats
        ranks = {partition: rank for rank, partition in enumerate(self.stats.order)}
        return [parts[partition] for partition in sorted(parts, key=ranks.__getitem__)]

    def write_rejected(self, folder: str) -> list[File]:
        rows = reduce(DataFrame.union, map(self._bad_rows, self._scans)).orderBy("file", "line")
        return list(write_parts(self.cluster.storage, rows, folder, "json", compression="none").values())

    def blame(self, error: Exception) -> None:
        if not (is_from_spark(error) and files.is_corruption(error)):
            return
        for source in self.sources:
            try:
                if source.codec or source.kind != "text":
                    data = self.cluster.spark.read.load(unglobbed(source.path), source.kind)
                    data.write.mode("overwrite").format("noop").save()
            except Exception as again:
                if files.is_corruption(again):
                    raise unreadable(source.name) from None

    @cached_property
    def _table_data(self) -> DataFrame:
        return catalog.open_table(self.cluster.spark, self.table or "")

    @cached_property
    def _blocks(self) -> Blocks:
        counts = self.checked()
        return Blocks(self.cluster.spark, counts.read - counts.rejected, self.cluster.cores)

    def _keep(self, data: DataFrame) -> DataFrame:
        self._kept.append(data.persist())
        return data

    def _reading(self) -> Reading:
        all_usual = bool(self.stats and self.stats.all_usual)
        if all_usual not in self._readings:
            self._readings[all_usual] = read_scans(self._scans, self.spec, self.needs_label, all_usual)
        return self._readings[all_usual]

    def _split(self, text: str) -> FileSplit:
        start, _, uri = text.partition(" ")
        return FileSplit(self._ranks.get(_plain_path(uri), 0), int(start))

    def _inspect(self, number: int, file: File) -> Source:
        storage = self.cluster.storage
        path = files.readable_path(storage, file, f"{self.scratch}/renamed/{number}")
        return files.with_schema(storage, inspect(storage, file, path))

    def _typed_names(self) -> list[str]:
        data = self._table_data if self.table else file_scans(self.cluster.spark, self.sources[:1], self.spec)[0].data
        return list(data.columns)

    def _check(self) -> None:
        rows, note, accept = self.row_check()
        accept(rows.frame.select({"note": note}).groupBy("note").count().collect())

    def _accept_notes(self, notes: Notes) -> bool:
        stats = ScanStats(notes, self._split)
        if stats.entangled_files:
            self._convert(stats.entangled_files)
            return False
        layouts = [scan.layout for scan in self._scans if isinstance(scan, DelimitedScan | ConvertedScan)]
        headings = stats.headings + sum(len(layout.headings) for layout in layouts)
        self._accept(RowCounts(stats.read, stats.rejected, headings, stats.labels), lambda: self._first_bad_row(stats))
        self.stats = stats
        return stats.all_good

    def _convert(self, ranks: list[int]) -> None:
        for rank in ranks:
            source = self.sources[rank]
            layout = source.layout(self.spec)
            assert isinstance(layout, Layout)
            target = f"{self.scratch}/converted{partition_folders(source.path)[1]}/{rank}.jsonl"
            self.sources[rank] = convert(self.cluster.storage, source, layout, target)
            self._ranks[target] = rank
        self._scans = file_scans(self.cluster.spark, self.sources, self.spec)
        self._readings.clear()

    def _first_bad_row(self, stats: ScanStats) -> BadRow:
        scan = self._scans[0]
        if self.sources:  # only the first bad file is read again
            [scan] = file_scans(self.cluster.spark, [self.sources[stats.bad_files[0]]], self.spec)
        [bad] = self._bad_rows(scan).orderBy("file", "line").take(1)
        return BadRow(bad.file, bad.line, bad.reason, bad.text, "line" if isinstance(scan, TextScan) else "row")

    def _bad_rows(self, scan: Scan) -> DataFrame:
        lengths = scan.data.selectExpr(f"{SPLIT} AS split").groupBy("split").count().collect()
        lines_before: Counter[int] = Counter()
        places = []
        for split, length in sorted(lengths, key=lambda row: self._split(row.split)):
            rank = self._split(split).file_rank
            name = self.sources[rank].name if self.sources else shown(_plain_path(split.partition(" ")[2]))
            if self.definition is None:  # its copy's files mean nothing to the user
                name, rank = scan.name, 0
            places.append(f"({sql.literal(split)}, {sql.literal(name)}, {lines_before[rank] + 1}L)")
            lines_before[rank] += length
        starts = self.cluster.spark.sql(f"SELECT * FROM VALUES {', '.join(places)} AS starts(split, file, first)")
        rows, split, found = read_scan(scan, self.spec, self.needs_label, SPLIT)
        verdict = {"kind": first_kind(rows.checks), "reason": first_reason(rows.checks)}
        bad = rows.frame.select(verdict | {"split": split, "position": found.line, "text": found.text})
        bad = bad.where(f"kind <> '{HEADING}'").join(starts.hint("broadcast"), "split")
        return bad.selectExpr("file", "first + position AS line", "reason", "text")


def _plain_path(uri: str) -> str:
    return re.sub(r"^(\w+):///", r"\1:/", unquote(uri))
