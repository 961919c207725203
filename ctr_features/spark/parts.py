"""Has Spark write a folder of part files, and makes sure that the driver finds every one of them."""

import re

from pyspark.sql import DataFrame, Observation
from pyspark.sql import functions as F

from ctr_features.errors import FeatureError
from ctr_features.job.storage import File, shown
from ctr_features.spark.storage import HadoopStorage

Parts = dict[int, File]  # by partition


def write_parts(storage: HadoopStorage, data: DataFrame, folder: str, format: str, **options: str) -> Parts:
    """The file of each partition that has rows, in order. Where none has, the empty file that Spark writes."""
    observation, number = Observation(), "_ctr_features_partition"
    numbered = data.withColumn(number, F.spark_partition_id())
    listed = F.expr(f"array_join(collect_set({number}), ' ')")  # as text, since Spark 3.5 hands over no array
    observed = numbered.observe(observation, listed.alias("partitions")).drop(number)
    observed.write.option("maxRecordsPerFile", 0).options(**options).save(folder, format)
    partitions = sorted(map(int, (observation.get.get("partitions") or "0").split()))
    found = {int(match[1]): file for file in storage.files(folder) if (match := re.match(r"part-([0-9]+)", file.name))}
    if lost := [partition for partition in partitions if partition not in found]:
        raise FeatureError(
            f"The executors wrote {len(partitions):,} part files to {shown(folder)}, but the driver cannot see "
            f"{len(lost):,} of them. Give a folder that all machines share, such as s3://, gs:// or hdfs:// ones."
        )
    return {partition: found[partition] for partition in partitions}
