"""An evaluation's figures, as JSON, in the report and on the terminal."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from ctr_features.errors import WrongCommand
from ctr_features.evaluation.samples import Run
from ctr_features.evaluation.scoring import Learner, is_significant, paired, row_losses
from ctr_features.job.commit import MANIFEST
from ctr_features.report.page import with_evaluation

EVALUATION_FILE = "evaluation.json"


def evaluate(folder: str, other_folder: str | None) -> dict[str, Any]:
    run, other = Run(folder), Run(other_folder) if other_folder else None
    if other and _valid_counts(run) != _valid_counts(other):
        raise _other_rows(run, other)
    learner = Learner(run)
    comparison = _comparison(learner, Learner(other)) if other else None
    figures = {"rows": learner.rows, "C": learner.strength, **learner.scores(), "features": learner.features()}
    _add_to_output(run, figures := figures | {"comparison": comparison})
    return figures


def summary(figures: dict[str, Any]) -> str:
    rows, lines = figures["rows"], []
    lines.append(f"Logistic regression on {rows['train']:,} train rows, scored on {rows['valid']:,} valid rows")
    scored = {"features": figures["model"], "base rate": figures["base_rate"]}
    scored |= {"other run": figures["comparison"]["model"]} if figures["comparison"] else {}
    lines.append(f"  {'':<10}{'log loss':>9}{'AUC':>8}{'predicted / real clicks':>25}")
    lines += [f"  {k:<10}{s['log_loss']:>9.5f}{s['auc']:>8.4f}{s['calibration']:>25.3f}" for k, s in scored.items()]
    if features := figures["features"]:
        width = max(len(each["feature"]) for each in (*features, {"feature": "Without"}))
        lines.append(f"{'Without':<{width + 2}}{'log loss':>10}{'rise':>10}{'± error':>9}")
        for each in features:
            numbers = f"{each['log_loss_without']:>10.5f}{each['rise']:>+10.5f}{each['standard_error']:>9.5f}"
            lines.append(
                f"  {each['feature']:<{width}}{numbers}  {'' if each['is_significant'] else 'not '}significant"
            )
    else:
        lines.append("This format does not tell hashed fields apart. To rank the features, run with --format libffm.")
    if comparison := figures["comparison"]:
        lines.append(comparison["verdict"])
    return "\n".join(lines)


def _valid_counts(run: Run) -> list[int]:
    return [run.manifest["sets"]["valid"][key] for key in ("written", "labelled", "clicks")]


def _other_rows(run: Run, other: Run) -> WrongCommand:
    return WrongCommand(
        f"{run.folder} and {other.folder} have different valid rows, so they cannot be compared row by row. "
        "Run both with the same --valid, or the same [split] and seed."
    )


def _comparison(learner: Learner, other: Learner) -> dict[str, Any]:
    if not np.array_equal(learner.labels, other.labels):
        raise _other_rows(learner.run, other.run)
    rise, error = paired(row_losses(other.log_odds, other.labels), row_losses(learner.log_odds, learner.labels))
    better, worse = (learner, other) if rise > 0 else (other, learner)
    by = f"{abs(rise):.5f} ± {error:.5f}"
    differs = is_significant(abs(rise), error)
    verdict = f"The runs differ: {better.run.folder} has a lower log loss than {worse.run.folder}, by {by}."
    return {
        "other": str(other.run.folder),
        "model": other.scores()["model"],
        "rise": rise,
        "standard_error": error,
        "differs": differs,
        "verdict": verdict if differs else f"The runs do not differ significantly: their log losses are {by} apart.",
    }


def _add_to_output(run: Run, figures: dict[str, Any]) -> None:
    """The manifest lists the new file, so that --overwrite leaves no stale evaluation behind."""
    texts = {EVALUATION_FILE: json.dumps(figures, indent=1) + "\n"}
    if (report := run.folder / "report.html").is_file():
        texts[report.name] = with_evaluation(report.read_text("utf-8"), figures)
    files = run.manifest["files"] | {name: len(text.encode()) for name, text in texts.items()}
    for name, text in ({MANIFEST: json.dumps(run.manifest | {"files": files}, indent=1) + "\n"} | texts).items():
        _replace(run.folder / name, text)


def _replace(file: Path, text: str) -> None:
    (new := file.with_name(f".{file.name}.new")).write_bytes(text.encode())
    new.replace(file)
