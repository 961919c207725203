"""Both jobs in Polars and XGBoost on one machine: `python -m benchmarks.polars_baseline {criteo,avazu} IN OUT`.

It counts, folds, bins, boosts, hashes and writes as the product does. It checks nothing, saves no
model, and holds the whole Criteo log in memory.
"""

import sys

import polars as pl

INTEGERS = [f"I{j}" for j in range(1, 14)]
CATEGORIES = [f"C{j}" for j in range(1, 27)]
TREES, TREE_ROWS, FLAGS, BATCH = 30, 2_000_000, 26, 250_000


def criteo(source: str, target: str) -> None:
    import xgboost

    types = {"click": pl.UInt8, **dict.fromkeys(INTEGERS, pl.Int64), **dict.fromkeys(CATEGORIES, pl.String)}
    scan = pl.scan_csv(source, separator="\t", has_header=False, schema=types)
    log = scan.with_columns(pl.col(CATEGORIES).fill_null("").hash()).collect(engine="streaming")
    tallies = {
        name: log.group_by(name).agg(rows=pl.len(), clicks=pl.sum("click")).filter(pl.col("rows") >= 10)
        for name in CATEGORIES
    }
    ranked = pl.concat(t.select(pl.lit(name).alias("column"), "rows", value=name) for name, t in tallies.items())
    flags = [pl.col(column) == value for column, _, value in ranked.top_k(FLAGS, by="rows").iter_rows()]
    inputs = [*(pl.col(name).fill_null(-10) for name in INTEGERS), *flags]
    inputs = [each.cast(pl.Float32).alias(f"x{k}") for k, each in enumerate(inputs)]

    sample = log.gather_every(-(-log.height // TREE_ROWS))
    data = xgboost.QuantileDMatrix(sample.select(inputs).to_numpy(order="c"), sample["click"].to_numpy())
    booster = xgboost.train({"objective": "binary:logistic", "max_depth": 7}, data, TREES)

    keys = []
    for number in map(pl.col, INTEGERS):
        squared = number.clip(3).log().pow(2).cast(pl.Int64)
        keys.append(pl.when(number <= 2).then(number).otherwise(squared + 2))
    keys += [pl.col(name) * pl.col(name).is_in(tally[name].implode()) for name, tally in tallies.items()]
    keys += [pl.col(f"column_{k}") for k in range(TREES)]
    template = "{}" + "".join(f" {field}:{{}}:1" for field in range(len(keys)))
    line = pl.format(template, "click", *(key.hash(field) % 1_000_000 for field, key in enumerate(keys)))
    with open(target, "wb") as file:
        for batch in log.iter_slices(BATCH):
            leaves = booster.predict(xgboost.DMatrix(batch.select(inputs).to_numpy(order="c")), pred_leaf=True)
            rows = batch.hstack(pl.from_numpy(leaves.astype("int16")))
            rows.lazy().select(line).collect().write_csv(file, include_header=False, quote_style="never")


def avazu(source: str, target: str) -> None:
    log = pl.scan_csv(source, infer_schema=False)
    small = ["app_category", "site_category", "device_conn_type", "banner_pos"]
    vocabularies = log.select(pl.col(small).unique().implode()).collect(engine="streaming")
    deep, width = [], 0
    for name in small:
        values = pl.Enum(vocabularies[name][0])
        deep.append(pl.col(name).cast(values, strict=False).to_physical().cast(pl.Int32).fill_null(-1) + width + 1)
        width += len(values.categories) + 1
    deep.append(pl.col("hour").cast(pl.Int32) % 100 + width)
    hashes = [pl.col(name).hash() for name in ("id", "site_id", "app_id", "device_id")]
    wide = [digest % 10_000 + 10_000 * k for k, digest in enumerate(hashes)]
    wide.append((hashes[3] ^ pl.col("site_id").hash(1)) % 1_000_000 + 40_000)
    line = pl.format(" ".join(["{}"] * 5) + "\t" + " ".join(["{}:1"] * 5) + "\t{}", *deep, *wide, "click")
    log.select(line).sink_csv(target, include_header=False, quote_style="never")


if __name__ == "__main__":
    {"criteo": criteo, "avazu": avazu}[sys.argv[1]](*sys.argv[2:])
