"""What a run learns from its sets: for the model, for `stats.json` and for the report."""

import json
from dataclasses import replace
from operator import itemgetter
from typing import Any

from ctr_features.job.sets import Sets
from ctr_features.model.model import Model
from ctr_features.report.collisions import fixed_indices
from ctr_features.report.drift import training_distributions
from ctr_features.report.figures import Figures


def with_training_figures(sets: Sets, parent: Model | None) -> Model:
    """The new model, with what is only known once its training rows have been encoded."""
    model, sample = sets.model, sets.written["train"].sample
    earlier_share = parent.training["rows"] / model.training["rows"] if parent else 0
    figures: dict[str, Any] = {"distributions": training_distributions(model, sample, earlier_share)}
    if model.fields[0].indexing != "dense":
        figures["collisions"] = {
            group: list(sets.writer.count_collisions(group, fixed_indices(sample, group))) for group in model.widths
        }
    return replace(model, training=model.training | figures)


def write_report(sets: Sets, model: Model, compared_with: Model | None, manifest: dict[str, Any]) -> dict[str, Any]:
    """Returns what it adds to the manifest. `compared_with` is the model that the run was given, if any."""
    from ctr_features.report.page import render

    samples = {name: written.sample for name, written in sets.written.items()}
    references = {name: compared_with if name == "train" else model for name in samples}
    figures = Figures(model, samples, sets.warnings, {name: each for name, each in references.items() if each})
    sets.folder.add_text("report.html", render(figures, manifest))
    sets.folder.add_text("stats.json", json.dumps(figures.stats(), indent=1) + "\n")
    drifts = [{"set": name, "field": k, "psi": d.psi} for name, each in figures.drift.items() for k, d in each.items()]
    return {"warnings": figures.warnings, "largest_drift": max(drifts, key=itemgetter("psi"), default=None)}
