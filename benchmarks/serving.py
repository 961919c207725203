"""Serving on one core, beside XGBoost's own one-row leaves: `python -m benchmarks.serving MODEL CRITEO_LOG`."""

import json
import statistics
import sys
import time
from collections.abc import Callable, Iterable
from itertools import islice

import numpy as np
import pyarrow as pa
import xgboost

import ctr_features

NAMES = ["Label", *(f"I{j}" for j in range(1, 14)), *(f"C{j}" for j in range(1, 27))]
BATCH, CANDIDATES = 50_000, 200
CANDIDATE_COLUMNS = {5: NAMES[1:3] + NAMES[14:17], 13: NAMES[1:5] + NAMES[14:23]}


def seconds(function: Callable, argument: object) -> float:
    started = time.perf_counter()
    function(argument)
    return time.perf_counter() - started


def median_microseconds(function: Callable, arguments: Iterable) -> float:
    return round(statistics.median(seconds(function, argument) for argument in arguments) * 1e6, 1)


def main(model: str, log: str) -> None:
    pa.set_cpu_count(1)
    with open(log) as file:
        cells = [line.rstrip("\n").split("\t") for line in islice(file, 3 * BATCH)]
    rows = [dict(zip(NAMES, [int(c) if c else None for c in row[:14]] + row[14:], strict=True)) for row in cells]
    encoder = ctr_features.load(model)
    booster = xgboost.Booster({"nthread": 1}, model_file=f"{model}/xgboost.json")
    inputs = np.random.default_rng(0).integers(0, 3, (2000, 1, booster.num_features())).astype(np.float32)

    def leaves(row: np.ndarray) -> None:
        booster.predict(xgboost.DMatrix(row, nthread=1), pred_leaf=True, validate_features=False)

    figures = {
        "encode, us": median_microseconds(encoder.encode, rows[:5000]),
        "line, us": median_microseconds(encoder.line, rows[5000:10_000] or rows),
        "XGBoost pred_leaf, us": median_microseconds(leaves, inputs),
    }
    requests = [rows[start : start + CANDIDATES] for start in range(10_000, 50_000, CANDIDATES)]
    for count, own in CANDIDATE_COLUMNS.items():
        pairs = [(request[0], [{name: row[name] for name in own} for row in request]) for request in requests]
        whole = [[context | candidate for candidate in candidates] for context, candidates in pairs]
        figures[f"encode_batch of 200 with {count} own columns, us"] = median_microseconds(encoder.encode_batch, whole)
        if hasattr(encoder, "encode_candidates"):  # so that this script can time release 1.1.0 too
            fresh = ctr_features.load(model)
            for method in fresh.encode_candidates, fresh.candidate_inputs:
                figures[f"{method.__name__}, the same, {count}"] = median_microseconds(
                    lambda pair, call=method: call(*pair), pairs
                )
    batches = [rows[start : start + BATCH] for start in range(0, len(rows), BATCH)]
    for kind, made in {
        "dicts": batches,
        "Arrow": [pa.Table.from_pylist(batch) for batch in batches],
        "pandas": [pa.Table.from_pylist(batch).to_pandas() for batch in batches],
    }.items():
        for method in encoder.encode_batch, encoder.lines:
            figures[f"{method.__name__} of {kind}, rows/s"] = round(
                len(rows) / sum(seconds(method, b) for b in made), -3
            )
    print(json.dumps(figures))


if __name__ == "__main__":
    main(*sys.argv[1:])
