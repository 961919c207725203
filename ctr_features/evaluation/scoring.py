"""Logistic regression on a run's samples, with and without each feature."""

import copy
import math
import warnings
from statistics import NormalDist
from typing import Any

import numpy as np
from scipy.sparse import csr_matrix
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import MaxAbsScaler

from ctr_features.errors import BadInput
from ctr_features.evaluation.samples import UNKNOWN_FIELD, Run, SetSample
from ctr_features.model.forest import Forest
from ctr_features.model.history import Figure, Rate, Since
from ctr_features.model.model import Model

_MOST_ROWS, _MOST_TOKENS = 200_000, 4_000_000
_STRENGTHS = 0.01, 0.1, 1.0  # scikit-learn's C
FALSE_ALARMS = 0.05  # the chance that any of the features is called significant by luck


class Learner:
    def __init__(self, run: Run) -> None:
        self.run = run
        tokens_in_row = sum(field.length or 1 for field in run.model.fields)
        train, valid = (
            run.sample("train", min(_MOST_ROWS, _MOST_TOKENS // tokens_in_row)),
            run.sample("valid", _MOST_ROWS),
        )
        keys = np.unique(_keys(train))
        self._fields, is_labelled = (keys >> 32) - 1, ~np.isnan(valid.labels)
        scaler = MaxAbsScaler()
        self._train, self._train_labels = scaler.fit_transform(_matrix(train, keys)), train.labels
        self._valid, self.labels = scaler.transform(_matrix(valid, keys))[is_labelled], valid.labels[is_labelled]
        self._cut = len(train.labels) * 4 // 5
        for name, labels in ("train", train.labels[: self._cut]), ("valid", self.labels):
            if len(set(labels)) < 2:
                raise BadInput(f"The sample of {run.folder}'s {name} rows has one class only. Run it on a longer log.")
        self._correction = math.log(run.manifest["negative_rate"])  # of the log-odds
        self.strength = min(_STRENGTHS, key=self._loss_in_training)
        self._learner = _fitted(_new(self.strength), self._train, train.labels)
        self.log_odds = self._learner.decision_function(self._valid) + self._correction

    @property
    def rows(self) -> dict[str, int]:
        return {"train": len(self._train_labels), "valid": len(self.labels)}

    def scores(self) -> dict[str, Any]:
        base = np.full(len(self.labels), logit(self._train_labels.mean()) + self._correction)
        return {"model": _scores(self.log_odds, self.labels), "base_rate": _scores(base, self.labels)}

    def features(self) -> list[dict[str, Any]] | None:
        """By falling worth. None if the format does not tell the fields apart."""
        if UNKNOWN_FIELD in self._fields:
            return None
        features, found = _feature_fields(self.run.model), []
        for name, positions in features.items():
            losses = row_losses(self._log_odds_without(positions), self.labels)
            rise, error = paired(losses, row_losses(self.log_odds, self.labels))
            figures = {"log_loss_without": float(losses.mean()), "rise": rise, "standard_error": error}
            found.append({"feature": name, **figures, "is_significant": is_significant(rise, error, len(features))})
        return sorted(found, key=lambda each: -each["rise"])

    def _log_odds_without(self, positions: list[int]) -> np.ndarray:
        kept = np.flatnonzero(~np.isin(self._fields, positions))
        if not len(kept):
            return np.full(len(self.labels), logit(self._train_labels.mean()) + self._correction)
        learner = copy.deepcopy(self._learner)
        learner.coef_ = learner.coef_[:, kept]  # to start from
        return (
            _fitted(learner, self._train[:, kept], self._train_labels).decision_function(self._valid[:, kept])
            + self._correction
        )

    def _loss_in_training(self, strength: float) -> float:
        """On the last fifth of the training rows, so that the choice never sees the validation rows."""
        learner = _fitted(_new(strength), self._train[: self._cut], self._train_labels[: self._cut])
        return row_losses(learner.decision_function(self._train[self._cut :]), self._train_labels[self._cut :]).mean()


def row_losses(log_odds: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return np.logaddexp(0, np.where(labels == 1, -log_odds, log_odds))


def paired(losses: np.ndarray, others: np.ndarray) -> tuple[float, float]:
    """The mean of their differences, row by row, and its standard error."""
    differences = losses - others
    return float(differences.mean()), float(differences.std(ddof=1) / math.sqrt(len(differences)))


def is_significant(rise: float, error: float, tests: int = 1) -> bool:
    return rise > error * NormalDist().inv_cdf(1 - FALSE_ALARMS / 2 / tests)


def _new(strength: float) -> LogisticRegression:
    return LogisticRegression(C=strength, solver="newton-cg", tol=1e-6, warm_start=True)


def _fitted(learner: LogisticRegression, inputs: csr_matrix, labels: np.ndarray) -> LogisticRegression:
    with warnings.catch_warnings(action="ignore"):  # of a line search that rounding has ended
        return learner.fit(inputs, labels)


def _keys(sample: SetSample) -> np.ndarray:
    return (sample.tokens.fields + 1 << 32) + sample.tokens.indices


def _matrix(sample: SetSample, keys: np.ndarray) -> csr_matrix:
    own = _keys(sample)
    columns = keys.searchsorted(own)
    is_known = keys.take(columns, mode="clip") == own
    places = sample.tokens.rows[is_known], columns[is_known]
    return csr_matrix((sample.tokens.values[is_known], places), (len(sample.labels), len(keys)))


def _scores(log_odds: np.ndarray, labels: np.ndarray) -> dict[str, Any]:
    predicted = expit(log_odds)
    tenths = filter(len, np.array_split(np.argsort(predicted, kind="stable"), 10 if np.ptp(predicted) else 1))
    return {
        "log_loss": float(row_losses(log_odds, labels).mean()),
        "auc": float(roc_auc_score(labels, log_odds)),
        "calibration": float(predicted.mean() / labels.mean()),
        "by_tenth": [
            {"predicted": float(predicted[rows].mean()), "observed": float(labels[rows].mean())} for rows in tenths
        ],
    }


def _feature_fields(model: Model) -> dict[str, list[int]]:
    """The trees are one feature, and so are the figures of one history: each alone would seem needless."""
    features: dict[str, list[int]] = {}
    for position, field in enumerate(model.fields):
        name, step = field.name, model.step_named.get(field.inputs[0])
        source = model.step_named.get(step.inputs[0]) if step else None
        table = name.rpartition(".")[0]
        if source and any(isinstance(model.step_named.get(each), Forest) for each in (source.name, *source.inputs)):
            name = "[trees]"
        elif (
            isinstance(source, Figure | Since | Rate)
            and model.recipe["features"].get(table, {}).get("kind") == "history"
        ):
            name = table
        features.setdefault(name, []).append(position)
    return features
