"""What the manifest says of a run."""

import platform
from typing import Any

from ctr_features import __version__
from ctr_features.errors import FeatureError
from ctr_features.formats import Libffm
from ctr_features.job.engine import Engine
from ctr_features.job.options import Options
from ctr_features.job.sets import Sets
from ctr_features.model.durations import shown_time
from ctr_features.model.model import FORMAT_VERSION, Model


def describe_model(model: Model, options: Options, engine: Engine) -> dict[str, Any]:
    trees, rate = model.training.get("trees", {}), model.split.negative_rate
    return {
        "engine": engine.name,
        "versions": {
            "ctr-features": __version__,
            "model_format": FORMAT_VERSION,
            "python": platform.python_version(),
            "spark": engine.spark_version,
            "xgboost": trees.get("xgboost"),
        },
        "model": options.model if options.model and not options.is_update else "model",
        "settings": {"recipe": model.recipe, **model.output, "trees": trees.get("settings")},
        "label": model.input.label,
        "fields": len(model.fields),
        "widths": model.widths,
        "libffm_model_bytes": Libffm(model).trained_bytes() if model.output["format"] == "libffm" else None,
        "history": model.span and {"first": shown_time(model.span.first), "last": shown_time(model.span.last)},
        "negative_rate": rate,
        "prediction_correction": f"p / (p + (1 - p) / {rate})" if rate < 1 else None,
    }


def describe_update(parent: Model, model: Model) -> dict[str, Any]:
    sizes = {new.name: {"old": old.size, "new": new.size} for old, new in zip(parent.fields, model.fields, strict=True)}
    return {
        "parent": model.training["parent"],
        "updates": model.training["updates"],
        "old_widths": parent.widths,
        "sizes": sizes,
    }


def describe_rows(run: Sets) -> dict[str, Any]:
    """Accounts for every row that was read, and fails if it cannot."""
    model, options = run.model, run.options
    sets: dict[str, dict[str, Any]] = {
        name: {"path": run.paths[name], "written": rows, "labelled": labelled, "clicks": clicks}
        | ({"absent_from": absent} if absent else {})
        for name, (rows, labelled, clicks, *_, absent) in run.written.items()
        if name in run.paths
    }
    for name, path in run.id_paths.items():
        sets[name] |= {"ids": (run.inputs.logs["test"].spec if name == "test" else model).input.ids, "ids_path": path}
    inputs = {}
    for name, log in run.inputs.logs.items():
        counts = log.checked()
        made = ["train", "valid"] if name == "train" and model.split.holds_out else [name]
        rows = sum(sets[each]["written"] for each in made if each in sets)
        left_out = 0 if options.fit_only else counts.read - counts.rejected - rows
        if left_out and not (name == "train" and model.split.negative_rate < 1):
            raise FeatureError(
                f"{rows + left_out:,} good rows were read from {log.source}, but {rows:,} were written. "
                "The input may have changed during the run. Run it again."
            )
        inputs[name] = {
            "paths": ["(demo)"] if options.demo else list(log.paths),
            "files": len(log.files),
            "titles_and_headers": counts.headings,
            "read": counts.read,
            "rejected": counts.rejected,
            "written": rows,
            "downsampled": left_out,
        }
    return {"inputs": inputs, "sets": sets}
