"""Carries a trained model over an update, by adding rows to its embedding tables.

The model is the smallest that has embeddings: a weight for each index of each field. Each run goes on from the weights
of the day before, and trains on the new day's `indices` output. In PyTorch, extend `nn.Embedding.weight` the same way.

python examples/extend_embeddings.py OUTPUT WEIGHTS.npz
"""

import argparse
import json
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

RARE, BATCH, LEARNING_RATE = 0, 100, 0.003


def extended(table: np.ndarray, sizes: dict[str, int]) -> np.ndarray:
    """The old rows stay. A new value was rare until now, so it starts from the rare value's row."""
    assert len(table) == sizes["old"], "these weights are not of the updated model's parent"
    return np.concatenate([table, np.repeat(table[[RARE]], sizes["new"] - sizes["old"], axis=0)])


def main() -> None:
    parser = argparse.ArgumentParser(description="Extends a model's embedding tables, and trains it on a day.")
    parser.add_argument("output", type=Path, help="of a run or an update, in the indices format")
    parser.add_argument("weights", type=Path, help="an .npz file, which is read if the output is an update's")
    given = parser.parse_args()
    manifest = json.loads((given.output / "manifest.json").read_text())
    fields = [each for each in json.loads((given.output / "sizes.json").read_text()) if not each["is_list"]]
    if "parent" in manifest:
        tables = {name: extended(table, manifest["sizes"][name]) for name, table in np.load(given.weights).items()}
    else:
        tables = {each["field"]: np.zeros(each["size"]) for each in fields}

    rows = pq.read_table(given.output / "train")
    indices, labels = (
        {each["field"]: rows[each["index_column"]].to_numpy() for each in fields},
        rows["label"].to_numpy(),
    )
    losses = []
    for batch in np.array_split(np.arange(len(labels)), len(labels) // BATCH + 1):
        predicted = 1 / (1 + np.exp(-sum(table[indices[name][batch]] for name, table in tables.items())))
        losses += list(-np.log(np.where(labels[batch], predicted, 1 - predicted)))
        for name, table in tables.items():
            np.add.at(table, indices[name][batch], LEARNING_RATE * (labels[batch] - predicted))
    np.savez(given.weights, **tables)
    print(
        f"{sum(map(len, tables.values()))} weights; logloss of each row before it was trained on: {np.mean(losses):.5f}"
    )


if __name__ == "__main__":
    main()
