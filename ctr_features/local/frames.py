"""Fits a recipe on a frame that is in memory."""

import json
from dataclasses import replace
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyarrow as pa

from ctr_features.errors import FeatureError
from ctr_features.job.conditions import Draw
from ctr_features.job.fitter import Fitter
from ctr_features.job.log import check_one_kind_of_negative
from ctr_features.job.progress import Progress
from ctr_features.local.checking import Checked, Checker, numbered
from ctr_features.local.chunks import Chunk
from ctr_features.local.log import LocalLog
from ctr_features.local.passes import LocalPasses
from ctr_features.local.probes import probe
from ctr_features.local.spill import Spill
from ctr_features.local.threads import Workers
from ctr_features.logs.text_rows import BadRow
from ctr_features.model.model import Model
from ctr_features.recipe.recipe import Recipe
from ctr_features.report.drift import training_distributions
from ctr_features.report.sample import Sample, sample_rows
from ctr_features.serving.batches import Columns
from ctr_features.serving.encoder import Encoder
from ctr_features.serving.factors import Factor
from ctr_features.serving.raw_rows import RawRows
from ctr_features.serving.steps import BatchValues, Steps
from ctr_features.serving.tables import Tables

SOURCE = "The frame"
_ROWS = 65_536


def fit_frame(recipe: Recipe, frame: Any) -> Encoder:
    recipe.check_has_no_split()
    workers, checker = Workers(), Checker(recipe, True, Spill())
    names = [recipe.input.label, *(column.name for column in recipe.columns)]
    frame = pa.table(frame) if isinstance(frame, dict) else frame

    def check(start: int) -> Checked:
        columns = Columns(getattr(frame, "iloc", frame)[start : start + _ROWS], names)
        try:
            cells = {name: columns.cells(name) for name in names}
        except FeatureError as error:
            raise FeatureError(f"{SOURCE}: {error}".removesuffix(" Give None for a missing value.")) from None
        checked = checker(RawRows(columns.size, cells, lambda row, reason: BadRow(SOURCE, start + row, reason, "")))
        if checked.bad_rows:
            raise FeatureError(f"{SOURCE}, row {checked.bad_rows[0].line}: {checked.bad_rows[0].reason}.")
        return checked

    if not hasattr(frame, "__len__") or isinstance(frame, str):
        raise FeatureError("Give a pandas or Polars frame, or an Arrow table. For files, use `ctr-features fit`.")
    checked = list(workers.map(check, range(0, len(frame), _ROWS)))
    check_one_kind_of_negative(set().union(*(each.labels for each in checked)), SOURCE, recipe.input.label)
    passes = LocalPasses(recipe, numbered(each.chunk for each in checked), workers, None)
    passes.merges_old_events = False  # so that the encoder can transform this very frame
    for table in recipe.tables:
        with TemporaryDirectory() as scratch:
            log = LocalLog(f"table-{table.name}", table.paths, table.read_by(recipe), False, workers)
            log.find_files(scratch)
            log.open(log.spec)
            passes.add_table(table, log)
    model = (fitter := Fitter(recipe, passes, SOURCE, Progress())).fit()
    booster = json.dumps(fitter.booster).encode() if fitter.booster else None
    tables = Tables(passes.tables(model.steps).named, booster)
    distributions = training_distributions(model, _sample(model, Steps(model.steps, tables), passes.chunks))
    return Encoder(
        replace(model, training=model.training | {"distributions": distributions}), tables, has_whole_past=True
    )


def _sample(model: Model, steps: Steps, chunks: list[Chunk]) -> Sample:
    draw, lines = Draw(model.seed, "report", sample_rows(model) / model.training["rows"]), []
    for chunk in (each.meeting([draw]) for each in chunks):
        values, labels = BatchValues(steps, chunk.get), Factor(chunk.labels(), [0, 1])
        lines += probe(model, values, labels, np.arange(chunk.size)) if chunk.size else []
    return Sample(model, "\n".join(lines))
