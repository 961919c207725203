"""The columns of `logs.HISTORY_RECIPE` as a script would make them: by `join_asof` in Polars, or Spark's windows.

Neither checks its rows or saves a model.
"""

import argparse
from pathlib import Path

KEYS = {"user": ["user"], "ad": ["ad"], "pair": ["user", "ad"]}
WINDOWS = {"user": {"_1h": 60, "_1d": 1440}, "ad": {"_1h": 60, "_1d": 1440}, "pair": {}}  # in minutes
SMOOTHING, BIN_WIDTH, RATE_BINS, MISSING = 5, 0.2, 40, 34


def with_polars(log: Path, output: Path) -> None:
    import polars as pl

    def doubling(number: pl.Expr) -> pl.Expr:
        return (64 - number.cast(pl.Int64).bitwise_leading_zeros()).fill_null(MISSING).cast(pl.Int32)

    def as_of(rows: pl.LazyFrame, totals: pl.LazyFrame, keys: list[str], minutes_back: int) -> pl.LazyFrame:
        shifted = totals.with_columns(pl.col("minute") + minutes_back + 1)
        return rows.join_asof(shifted, on="minute", by=keys or None, check_sortedness=False)

    rows = pl.read_csv(log, separator="\t", schema_overrides={"user": pl.Categorical, "ad": pl.Categorical})
    rows = rows.with_columns(pl.col("time").str.to_datetime("%Y-%m-%dT%H:%M:%S").dt.epoch("s")).with_row_index()
    rows = rows.with_columns(minute=pl.col("time") // 60).sort("minute").lazy()
    time, label = pl.col("time"), pl.col("label")
    overall = rows.group_by("minute").agg(n=pl.len(), c=label.sum()).sort("minute")
    overall = overall.select("minute", prior=(pl.col("c").cum_sum() + 0.5) / (pl.col("n").cum_sum() + 1))
    found, columns = as_of(rows, overall, [], 0), {}
    for name, keys in KEYS.items():
        entries = rows.group_by(*keys, "minute").agg(
            n=pl.len(), c=label.sum(), first=time.min(), last=time.max(), click=time.filter(label == 1).max()
        )
        totals = entries.sort("minute").with_columns(
            pl.col("n", "c").cum_sum().over(keys),
            pl.col("first").min().over(keys),
            pl.col("click").forward_fill().over(keys),
        )
        totals, figures = totals.collect().lazy(), pl.col("n", "c", "first", "last", "click")
        found = as_of(found, totals.select(*keys, "minute", figures.name.prefix(f"{name} ")), keys, 0)
        for suffix, minutes in WINDOWS[name].items():
            found = as_of(
                found, totals.select(*keys, "minute", pl.col("n", "c").name.prefix(f"{name}{suffix} ")), keys, minutes
            )
        for suffix in (*WINDOWS[name], ""):
            views, clicks = (
                pl.col(f"{name} {k}").fill_null(0) - (pl.col(f"{name}{suffix} {k}").fill_null(0) if suffix else 0)
                for k in "nc"
            )
            lift = ((clicks + SMOOTHING) / (views * pl.col("prior") + SMOOTHING)).fill_null(1)
            rate = (lift.log() / BIN_WIDTH + 0.5 + RATE_BINS / 2).floor().clip(0, RATE_BINS).cast(pl.Int32)
            columns |= {
                f"{name}.views{suffix}": doubling(views),
                f"{name}.clicks{suffix}": doubling(clicks),
                f"{name}.rate{suffix}": rate,
            }
        columns |= {f"{name}.since_{k}": doubling(time - pl.col(f"{name} {k}")) for k in ("first", "last", "click")}
    found = found.select("index", "label", **{f"{name}_index": column for name, column in columns.items()})
    found.sort("index").drop("index").collect().write_parquet(output, compression="snappy")


def with_windows(log: Path, output: Path) -> None:
    from pyspark.sql import Column, Window
    from pyspark.sql import functions as F

    from ctr_features.job.options import Options
    from ctr_features.launch.session import start_session

    def doubling(number: Column) -> Column:
        return F.when(number.isNull(), MISSING).when(number == 0, 0).otherwise(F.length(F.bin(number)))

    def past(keys: list[str], minutes: int | None = None) -> Window:
        return (
            Window.partitionBy(*keys)
            .orderBy("minute")
            .rangeBetween(-minutes if minutes else Window.unboundedPreceding, -1)
        )

    spark = start_session(Options(output="", inputs={"train": [str(log)]}))  # the same JVM settings as a run has
    spark.conf.set("spark.sql.shuffle.partitions", spark.sparkContext.defaultParallelism)
    rows = spark.read.csv(str(log), "label int, time timestamp, user string, ad string", sep="\t", header=True)
    rows = rows.select(
        "label", "user", "ad", F.unix_seconds("time").alias("time"), F.monotonically_increasing_id().alias("index")
    )
    time, label, rows = F.col("time"), F.col("label"), rows.withColumn("minute", F.floor(F.col("time") / 60))
    rows = rows.withColumn("prior", (F.sum(label).over(past([])) + 0.5) / (F.count(label).over(past([])) + 1))
    rows, columns = rows.repartition("user"), {}
    for name, keys in KEYS.items():
        for suffix, minutes in (WINDOWS[name] | {"": None}).items():
            views, clicks = (
                F.count(label).over(past(keys, minutes)),
                F.coalesce(F.sum(label).over(past(keys, minutes)), F.lit(0)),
            )
            lift = F.coalesce((clicks + SMOOTHING) / (views * F.col("prior") + SMOOTHING), F.lit(1.0))
            rate = F.least(
                F.greatest(F.floor(F.ln(lift) / BIN_WIDTH + 0.5 + RATE_BINS / 2), F.lit(0)), F.lit(RATE_BINS)
            )
            columns |= {
                f"{name}.views{suffix}": doubling(views),
                f"{name}.clicks{suffix}": doubling(clicks),
                f"{name}.rate{suffix}": rate,
            }
        times = {"first": F.min(time), "last": F.max(time), "click": F.max(F.when(label == 1, time))}
        columns |= {f"{name}.since_{k}": doubling(time - each.over(past(keys))) for k, each in times.items()}
    found = rows.select(
        "index", "label", *(column.cast("int").alias(f"{name}_index") for name, column in columns.items())
    )
    spark.conf.set("spark.sql.adaptive.enabled", "true")
    found.repartition(2).orderBy("index").drop("index").write.parquet(str(output))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", choices=["polars", "windows"])
    parser.add_argument("log", type=Path)
    parser.add_argument("output", type=Path)
    given = parser.parse_args()
    {"polars": with_polars, "windows": with_windows}[given.library](given.log, given.output)
