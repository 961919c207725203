"""A joined table for a caller's session, which has no run to read it."""

import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from pyspark.sql import SparkSession

from ctr_features.features.joins import JoinedTable
from ctr_features.model.schema import Spec
from ctr_features.spark.read.log import SparkLog
from ctr_features.spark.session import Cluster
from ctr_features.spark.sql.rows import Rows


@contextmanager
def file_rows(spark: SparkSession, table: JoinedTable, spec: Spec) -> Iterator[Rows]:
    """They are read in a session of their own, as reading needs settings that the caller's must not get."""
    cluster = Cluster(spark.newSession())
    folder = spark.sparkContext.getCheckpointDir() or f"file:{tempfile.gettempdir()}"
    scratch = f"{folder}/ctr-features-{secrets.token_hex(8)}"
    try:
        log = SparkLog(cluster, f"table-{table.name}", table.paths, spec, False)
        log.find_files(scratch)
        log.open(spec)
        cluster.divide(log.size)
        yield log.rows()
    finally:
        cluster.storage.delete(scratch)
