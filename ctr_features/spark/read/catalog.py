"""A table or view as a log. A run reads its log several times, and must meet the same rows in the same order."""

from typing import Any

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from ctr_features.errors import NoInput
from ctr_features.job.storage import File
from ctr_features.model.schema import Spec
from ctr_features.spark.parts import write_parts
from ctr_features.spark.read.scans import Scan, read_scan
from ctr_features.spark.sql.rows import table_cells
from ctr_features.spark.storage import HadoopStorage, unglobbed

_FIXED_LISTINGS = {"InMemoryFileIndex", "CatalogFileIndex", "MetadataLogFileIndex"}


def open_table(spark: SparkSession, name: str) -> DataFrame:
    try:
        return spark.table(name)
    except AnalysisException:
        raise NoInput(f"The catalog has no table {name!r}. Write it as table:database.name.") from None


def repeatable_definition(spark: SparkSession, name: str) -> list[str] | None:
    """The expressions by which it picks rows and columns from plain files.

    None if it does anything else, or depends on chance or the clock, and so may not give the same rows twice.
    """
    plan, again = _plan(open_table(spark, name)), _plan(open_table(spark, name))
    if not (plan.deterministic() and plan.subqueriesAll().isEmpty() and plan.sameResult(again)):
        return None
    expressions: list[str] = []
    while _class(plan) in ("Project", "Filter"):
        own, plan = plan.expressions(), plan.child()
        expressions += [own.apply(position).sql() for position in range(own.size())]
    is_plain = (
        _class(plan) == "LogicalRelation"
        and _class(plan.relation()) == "HadoopFsRelation"
        and _class(plan.relation().location()) in _FIXED_LISTINGS
    )
    return expressions if is_plain else None


def copy_table(
    storage: HadoopStorage, scan: Scan, spec: Spec, needs_label: bool, folder: str
) -> tuple[Scan, list[File]]:
    """Evaluates a view once, into files with the recipe's columns. Returns their scan, and the files in order."""
    read_scan(scan, spec, needs_label, "''")  # a column of the wrong type is refused before any work
    data, cells = table_cells(scan.data, scan.name, spec.input, (column.name for column in spec.columns))
    data = data.withColumns({cell.sql: F.lit("") for cell in cells.values() if cell.type == "void"})  # not in Parquet
    if _plan(scan.data).outputOrdering().isEmpty():
        # It has no order of its own, so it is given one that every run repeats, and that the label does not decide.
        others = [cell.sql for name, cell in cells.items() if name != spec.input.label]
        data = data.orderBy(F.xxhash64(*others), *others, *data.columns)
    files = list(write_parts(storage, data, folder, "parquet").values())
    copy = data.sparkSession.read.schema(data.schema).parquet(*(unglobbed(file.path) for file in files))
    return Scan(copy.toDF(*cells), scan.name), files


def _plan(data: DataFrame) -> Any:
    return data._jdf.queryExecution().optimizedPlan()


def _class(java_object: Any) -> str:
    return java_object.getClass().getSimpleName()
