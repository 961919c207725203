"""One input: its files, its bad rows, and the order of its rows."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from urllib.parse import unquote

from pyspark.sql import DataFrame

from ctr_features import sql
from ctr_features.errors import FeatureError
from ctr_features.logs.kinds import unreadable
from ctr_features.logs.layout import Layout
from ctr_features.logs.names import is_inside
from ctr_features.model.schema import Plan, fold_name
from ctr_features.options import TABLE_PREFIX
from ctr_features.spark import catalog, files
from ctr_features.spark.converting import ConvertedScan, convert
from ctr_features.spark.failures import is_from_spark
from ctr_features.spark.file_scans import column_names, file_scans, text_layout
from ctr_features.spark.files import File, Source
from ctr_features.spark.rows import Rows
from ctr_features.spark.scans import HEADING, POSITION, SPLIT, Reading, Scan, read_scan, read_scans
from ctr_features.spark.session import Cluster
from ctr_features.spark.storage import in_parallel, shown, unglobbed
from ctr_features.spark.survey import Notes, Rider, Split, Survey, check_one_kind_of_negative, note_sql
from ctr_features.spark.text_scans import DelimitedScan, TextScan
from ctr_features.spark.values import any_fails, first_kind, first_reason


@dataclass
class Log:
    cluster: Cluster
    name: str
    paths: Sequence[str]
    plan: Plan
    needs_label: bool
    skips_bad_rows: bool
    sources: list[Source] = field(default_factory=list)
    survey: Survey | None = None
    _scratch: str = ""
    _scans: list[Scan] = field(default_factory=list)
    _ranks: dict[str, int] = field(default_factory=dict)  # of each file that Spark reads, in the input's order
    _readings: dict[bool, Reading] = field(default_factory=dict)

    @property
    def source(self) -> str:
        """For messages."""
        return ", ".join(map(shown, self.paths))

    @property
    def table(self) -> str | None:
        tables = [path.removeprefix(TABLE_PREFIX) for path in self.paths if path.startswith(TABLE_PREFIX)]
        if tables and len(self.paths) > 1:
            raise FeatureError(f"--{self.name} takes one table alone. Make a view that unites the inputs.")
        return tables[0] if tables else None

    @cached_property
    def definition(self) -> list[str] | None:
        return catalog.repeatable_definition(self.cluster.spark, self.table) if self.table else []

    @property
    def is_repeatable(self) -> bool:
        """Whether its files alone decide its rows and their order. Any other table or view is copied once."""
        return self.definition is not None

    @cached_property
    def files(self) -> list[File]:
        if self.table:
            paths = sorted(map(_plain_path, self._table_data.inputFiles()))
            return [file for found in in_parallel(self.cluster.storage.files, paths) for file in found]
        return files.list_files(self.cluster.storage, self.paths)

    @cached_property
    def size(self) -> int:
        """Once it is open, of what Spark reads."""
        return sum(file.size for file in self.files)

    @property
    def headings(self) -> int:
        """How many titles and headers were dropped."""
        at_tops = sum(
            len(scan.layout.headings) for scan in self._scans if isinstance(scan, DelimitedScan | ConvertedScan)
        )
        return at_tops + self.surveyed().headings

    def find_files(self, scratch: str) -> None:
        """Learns what each file is. Copies that Spark needs go to `scratch`."""
        cluster, self._scratch = self.cluster, scratch
        if not self.table:
            copies = {file: f"{scratch}/renamed/{number}" for number, file in enumerate(self.files)}
            inspected = in_parallel(lambda file: files.inspect(cluster.storage, file, copies[file]), self.files)
            if not (sources := [source for source in inspected if source.head]):
                raise self._empty()
            self.sources = files.unpack(cluster.spark, cluster.storage, sources, cluster.cores, scratch)

    def spelling(self, name: str) -> str | None:
        """How its table or its first file spells a column's name, if it has that column."""
        names = self._table_data.columns if self.table else column_names(self.cluster.spark, self.sources[0], self.plan)
        return next((each for each in names if fold_name(each) == fold_name(name) or is_inside(name, each)), None)

    def open(self, plan: Plan) -> None:
        cluster, self.plan = self.cluster, plan
        read: Sequence[File | Source] = self.sources or self.files
        if self.table:
            scan = Scan(self._table_data, f"table {self.table}")
            if not self.is_repeatable:
                with cluster.adapting():
                    scan, read = catalog.copy_table(cluster.storage, scan, plan, self.needs_label, self._scratch)
            self._scans = [scan]
        else:
            self._scans = file_scans(cluster.spark, self.sources, plan)
        self._ranks = {file.path: rank for rank, file in enumerate(read)}
        self.size = sum(file.size for file in read)
        self._reading()  # a wrong layout is refused now, before any long work

    def rider(self) -> Rider:
        reading = self._reading()
        return Rider(reading.rows, note_sql(reading), self._accept)

    def surveyed(self) -> Survey:
        """Check every row, if no other pass has."""
        while not self.survey:
            rows, note, accept = self.rider()
            accept(rows.frame.select([note]).groupBy("_out0").count().collect())
        return self.survey

    def rows(self) -> Rows:
        """The good rows. A row's identity is its number among them, however the files divide them."""
        survey = self.surveyed()
        rows = self._reading().rows
        if not survey.all_good:
            rows = rows.where(f"NOT {any_fails(rows.checks)}")
        table = sql.integers(survey.starts, "BIGINT")
        frame, identity = rows.frame.pinned(f"{table}[spark_partition_id()] + {POSITION}")
        return replace(rows, frame=frame, identity=identity)

    def rejected_rows(self) -> DataFrame:
        return reduce(DataFrame.union, map(self._bad_rows, self._scans)).drop("kind")

    def blame(self, error: Exception) -> None:
        """If a pass failed on a damaged file, name the file. Spark 3.5 does not."""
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

    def _reading(self) -> Reading:
        all_usual = bool(self.survey and self.survey.all_usual)
        if all_usual not in self._readings:
            self._readings[all_usual] = read_scans(self._scans, self.plan, self.needs_label, all_usual)
        return self._readings[all_usual]

    def _split(self, text: str) -> Split:
        start, _, uri = text.partition(" ")
        return Split(self._ranks.get(_plain_path(uri), 0), int(start))

    def _accept(self, notes: Notes) -> bool:
        survey = Survey(notes, self._split)
        if survey.entangled_files:
            self._convert(survey.entangled_files)
            return False
        if not survey.read:
            raise self._empty()
        allowed = math.floor(self.plan.input.max_bad_share * survey.read + 1e-9) if self.skips_bad_rows else 0
        if survey.rejected > min(allowed, survey.read - 1):
            raise self._bad_row_error(survey)
        check_one_kind_of_negative(survey.labels, self.source, self.plan.input.label)
        self.survey = survey
        return survey.all_good

    def _convert(self, ranks: list[int]) -> None:
        for rank in ranks:
            source = self.sources[rank]
            layout = text_layout(source, self.plan)
            assert isinstance(layout, Layout)
            target = f"{self._scratch}/converted{source.partition_folders[1]}/{rank}.jsonl"
            self.sources[rank] = convert(self.cluster.storage, source, layout, target)
            self._ranks[target] = rank
        self._scans = file_scans(self.cluster.spark, self.sources, self.plan)
        self._readings.clear()

    def _bad_row_error(self, survey: Survey) -> FeatureError:
        scan = self._scans[0]
        if self.sources:  # only the first bad file is read again
            [scan] = file_scans(self.cluster.spark, [self.sources[survey.bad_files[0]]], self.plan)
        bad = self._bad_rows(scan).orderBy("file", "line").first()
        assert bad
        place = f"{bad.file}, {'line' if isinstance(scan, TextScan) else 'row'} {bad.line}: {bad.reason}."
        count = f"{survey.rejected:,} of {survey.read:,} rows {'is' if survey.rejected == 1 else 'are'} bad"
        if self.skips_bad_rows:
            limit = self.plan.input.max_bad_share
            return FeatureError(f"{count}, more than input.max_bad_share ({limit:g}) allows. The first is in {place}")
        header = " If that line is a header with other names, add --set input.header=ignore." * (bad.line == 1)
        return FeatureError(f"{place}{header} {count}; --bad-rows skip sets such rows aside.")

    def _bad_rows(self, scan: Scan) -> DataFrame:
        lengths = scan.data.selectExpr(f"{SPLIT} AS split").groupBy("split").count().collect()
        lines_before: Counter[int] = Counter()
        places = []
        for split, length in sorted(lengths, key=lambda row: self._split(row.split)):
            rank = self._split(split).file_rank
            name = self.sources[rank].name if self.sources else shown(_plain_path(split.partition(" ")[2]))
            if not self.is_repeatable:  # its copy's files mean nothing to the user
                name, rank = scan.name, 0
            places.append(f"({sql.literal(split)}, {sql.literal(name)}, {lines_before[rank] + 1}L)")
            lines_before[rank] += length
        starts = self.cluster.spark.sql(f"SELECT * FROM VALUES {', '.join(places)} AS starts(split, file, first)")
        rows, split, found = read_scan(scan, self.plan, self.needs_label, SPLIT)
        bad = rows.frame.select([first_kind(rows.checks), first_reason(rows.checks), split, found.line, found.text])
        bad = bad.toDF("kind", "reason", "split", "position", "text").where(f"kind <> '{HEADING}'")
        return bad.join(starts.hint("broadcast"), "split").selectExpr(
            "file", "first + position AS line", "reason", "text", "kind"
        )

    def _empty(self) -> FeatureError:
        return FeatureError(f"{self.source} is empty: it has no rows. Check the path, and the job that wrote it.")


def _plain_path(uri: str) -> str:
    return re.sub(r"^(\w+):///", r"\1:/", unquote(uri))
