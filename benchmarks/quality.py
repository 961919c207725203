"""What features gain, on real rows that you supply.

python -m benchmarks.quality criteo TRAIN VALID   libffm's log loss for each variant (pip install pylibffm)
python -m benchmarks.quality avazu LOG            both recipes under one learner, cut to the log's columns
"""

import copy
import os
import re
import sys
import tempfile
from pathlib import Path

from ctr_features.local.engine import LocalEngine

os.environ["OMP_NUM_THREADS"] = "1"  # libffm only repeats itself on one thread

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.datasets import load_svmlight_file
from sklearn.linear_model import LogisticRegression

from ctr_features.job.options import Options
from ctr_features.job.progress import Progress
from ctr_features.job.run import Job
from ctr_features.recipe import Recipe, load_recipe
from ctr_features.recipe.settings import expand

_WITHOUT = "features.{}.field=false".format
_PLAIN = [_WITHOUT("values"), _WITHOUT("rates")]
CRITEO = {
    "criteo_ffm": ("criteo_ffm", []),
    "criteo_ffm, no trees": ("criteo_ffm", ["trees.count=0"]),
    "criteo_ffm_plus": ("criteo_ffm_plus", []),
    "no click rates, no values": ("criteo_ffm_plus", _PLAIN),
    "no click rates": ("criteo_ffm_plus", [_WITHOUT("rates")]),
    "no values": ("criteo_ffm_plus", [_WITHOUT("values")]),
    "click rates in bins": ("criteo_ffm_plus", ["features.rates.output=bins"]),
    "with counts": (
        "criteo_ffm_plus",
        ['features.seen={kind="count", columns=["C3", "C4", "C12", "C16", "C21"], base=4}'],
    ),
    "folded by count": ("criteo_ffm_plus", ["features.categories.fold_from=2"]),
    "with leaves": ("criteo_ffm_plus", ["trees={count=10, depth=4}"]),
    "with the trees' score": ("criteo_ffm_plus", ["trees={leaves=false, score_bin_width=0.3}"]),
}
FOLDS = 5


def encode(recipe: Recipe, train: str, valid: str, folder: str) -> Path:
    options = Options(folder, inputs={"train": [train], "valid": [valid]}, single_file=True, overwrite=True)
    Job(LocalEngine(progress := Progress()), options, recipe, progress).run()
    return Path(folder)


def ffm_loss(output: Path) -> float:
    """The least validation loss, at k=4, eta=0.2 and lambda=0.00002."""
    import pylibffm

    texts = [(output / f"{name}.ffm").read_text() for name in ("train", "valid")]
    table = np.fromstring("".join(texts).replace(":", " "), sep=" ").reshape(sum(t.count("\n") for t in texts), -1)
    labels, fields, indices, values = table[:, 0].astype(int), table[:, 1::3], table[:, 2::3], table[:, 3::3]
    # One column for each (field, index) in use keeps the model small.
    columns, keys = pd.factorize((fields * 2**32 + indices).ravel())
    starts = np.arange(0, columns.size + 1, fields.shape[1], dtype=np.int32)
    rows = sparse.csr_matrix((values.ravel().astype(np.float32), columns.astype(np.int32), starts))
    cut, settings = texts[0].count("\n"), {"nr_iters": 30, "auto_stop": True}
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile("w+") as printed:
        terminal = os.dup(1)
        os.dup2(printed.fileno(), 1)  # pylibffm only prints the loss
        pylibffm.train(
            rows[:cut], labels[:cut], (keys // 2**32).astype(np.int32), scratch, settings, rows[cut:], labels[cut:]
        )
        os.dup2(terminal, 1)
        printed.seek(0)
        return min(float(line.split()[2]) for line in printed if re.match(r" +\d+ ", line))


def criteo(train: str, valid: str, folder: str) -> None:
    for name, (recipe, settings) in CRITEO.items():
        loss = ffm_loss(encode(load_recipe(recipe, settings), train, valid, folder))
        print(f"| {name} | {loss:.5f} | {' '.join(settings)} |", flush=True)


def cut_down(name: str, columns: list[str]) -> Recipe:
    document = copy.deepcopy(load_recipe(name, ["output.format=libsvm"]).document)
    for feature in document["features"].values():
        feature["columns"] = [each for each in expand(feature["columns"]) if each in (*columns, *document["features"])]
    return Recipe.from_document(document)


def avazu(log: str, folder: str) -> None:
    rows = pd.read_csv(log, dtype=str)
    rows["hour"] = "141021" + rows["hour"].str.zfill(2).str[-2:]  # some copies keep only the hour of the day
    folds = np.random.default_rng(0).permutation(len(rows)) % FOLDS
    losses = {}
    for name in "avazu_wide_deep", "avazu_wide_deep_plus":
        recipe, by_fold = cut_down(name, list(rows)), []
        for fold in range(FOLDS):
            paths = [f"{folder}-{fold}-{part}.csv" for part in ("train", "valid")]
            for path, part in zip(paths, (rows[folds != fold], rows[folds == fold]), strict=True):
                part.to_csv(path, index=False)
            output = encode(recipe, *paths, folder)
            sets = [
                load_svmlight_file(output / f"{part}.svm", n_features=2**21, zero_based=False)
                for part in ("train", "valid")
            ]
            used = np.unique(sets[0][0].indices)
            train, valid = ((inputs[:, used], labels) for inputs, labels in sets)
            learners = [LogisticRegression(C=c, max_iter=500).fit(*train) for c in (0.01, 0.03, 0.1, 0.3, 1)]
            by_fold.append(
                [np.logaddexp(0, each.decision_function(valid[0]) * (1 - 2 * valid[1])) for each in learners]
            )
        losses[name] = min(np.hstack(by_fold), key=np.mean)  # each recipe at its own best C
        print(f"{name}: {losses[name].mean():.5f}")
    gain = losses["avazu_wide_deep"] - losses["avazu_wide_deep_plus"]
    print(f"paired gain: {gain.mean():.5f}, standard error {gain.std(ddof=1) / len(gain) ** 0.5:.5f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        {"criteo": criteo, "avazu": avazu}[sys.argv[1]](*sys.argv[2:], f"{temporary}/output")
