"""A small Wide&Deep model in PyTorch, trained on the `indices` format.

pip install ".[examples]"
ctr-features run --recipe avazu_wide_deep --demo --format indices --output out
python examples/wide_and_deep.py out
"""

import argparse
import json
from pathlib import Path

import pyarrow.parquet as pq
import torch
from torch import nn

EMBEDDING, EPOCHS, BATCH = 8, 3, 128


class WideAndDeep(nn.Module):
    def __init__(self, wide_sizes: list[int], deep_sizes: list[int]) -> None:
        super().__init__()
        self.wide = nn.ModuleList(nn.Embedding(size, 1, _weight=torch.zeros(size, 1)) for size in wide_sizes)
        self.deep = nn.ModuleList(nn.Embedding(size, EMBEDDING) for size in deep_sizes)
        self.tower = nn.Sequential(nn.Linear(EMBEDDING * len(deep_sizes), 32), nn.ReLU(), nn.Linear(32, 1))

    def forward(self, wide: torch.Tensor, deep: torch.Tensor) -> torch.Tensor:
        embedded = torch.cat([table(deep[:, k]) for k, table in enumerate(self.deep)], dim=1)
        return (self.tower(embedded) + sum(table(wide[:, k]) for k, table in enumerate(self.wide))).squeeze(1)


def read_set(folder: Path, groups: list[list[dict]]) -> list[torch.Tensor]:
    """The wide indices, the deep indices and the labels."""
    table = pq.read_table(folder)
    indices = [torch.tensor([table[field["index_column"]].to_pylist() for field in group]).T for group in groups]
    return [*indices, torch.tensor(table["label"].to_pylist(), dtype=torch.float)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, help="a run with a validation set, and the groups `wide` and `deep`")
    output = parser.parse_args().output
    fields = json.loads((output / "sizes.json").read_text())
    groups = [[field for field in fields if field["group"] == name] for name in ("wide", "deep")]
    train, valid = read_set(output / "train", groups), read_set(output / "valid", groups)

    torch.manual_seed(0)
    model = WideAndDeep(*([field["size"] for field in group] for group in groups))
    optimizer, loss = torch.optim.Adam(model.parameters(), lr=0.003), nn.BCEWithLogitsLoss()
    for epoch in range(1, EPOCHS + 1):
        for rows in torch.randperm(len(train[2])).split(BATCH):
            optimizer.zero_grad()
            loss(model(train[0][rows], train[1][rows]), train[2][rows]).backward()
            optimizer.step()
        with torch.no_grad():
            print(f"epoch {epoch}: validation logloss {loss(model(*valid[:2]), valid[2]):.5f}")


if __name__ == "__main__":
    main()
