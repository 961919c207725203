"""A small Deep Interest Network (Zhou et al., 2018) in PyTorch, trained on the `indices` format.

The candidate ad attends to the ads that the user last clicked. They share a dictionary, and so an embedding table.

pip install ".[examples]"
python examples/make_ad_log.py logs
ctr-features run --recipe examples/ads.toml --train 'logs/2025-03-0*' --valid logs/2025-03-10.csv --output out
python examples/din.py out
"""

import argparse
import json
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import torch
from torch import nn

CANDIDATE, SEQUENCE = "ad_id", "clicked"
EMBEDDING, EPOCHS, BATCH = 8, 6, 256


class DeepInterestNetwork(nn.Module):
    def __init__(self, ads: int) -> None:
        super().__init__()
        self.ads = nn.Embedding(ads, EMBEDDING)
        nn.init.normal_(self.ads.weight, std=0.1)
        self.attention = nn.Sequential(nn.Linear(3 * EMBEDDING, 16), nn.PReLU(), nn.Linear(16, 1))
        self.tower = nn.Sequential(nn.Linear(3 * EMBEDDING, 32), nn.PReLU(), nn.Linear(32, 1))

    def forward(self, candidate: torch.Tensor, clicked: torch.Tensor, length: torch.Tensor) -> torch.Tensor:
        ad, past = self.ads(candidate), self.ads(clicked)
        query = ad[:, None].expand_as(past)
        is_item = torch.arange(clicked.shape[1]) < length[:, None]  # the rest is padding
        weights = self.attention(torch.cat([past, query, past * query], dim=2)) * is_item[:, :, None]
        interest = (weights * past).sum(dim=1)
        return self.tower(torch.cat([interest, ad, interest * ad], dim=1)).squeeze(1)


def read_set(folder: Path) -> list[torch.Tensor]:
    """The candidates, the sequences, their lengths and the labels."""
    table = pq.read_table(folder)
    names = f"{CANDIDATE}_index", f"{SEQUENCE}_index", f"{SEQUENCE}_length", "label"
    *inputs, labels = (torch.tensor(np.array(table[name].to_pylist())) for name in names)
    return [*inputs, labels.float()]


def main() -> None:
    parser = argparse.ArgumentParser(description="Trains a Deep Interest Network.")
    parser.add_argument("output", type=Path, help="a run of examples/ads.toml with a validation set")
    output = parser.parse_args().output
    sizes = {field["field"]: field["size"] for field in json.loads((output / "sizes.json").read_text())}
    (*train, labels), (*valid, valid_labels) = read_set(output / "train"), read_set(output / "valid")

    torch.manual_seed(0)
    model = DeepInterestNetwork(sizes[CANDIDATE])
    optimizer, loss = torch.optim.Adam(model.parameters(), lr=0.01), nn.BCEWithLogitsLoss()
    for epoch in range(1, EPOCHS + 1):
        for rows in torch.randperm(len(labels)).split(BATCH):
            optimizer.zero_grad()
            loss(model(*(each[rows] for each in train)), labels[rows]).backward()
            optimizer.step()
        with torch.no_grad():
            print(f"epoch {epoch}: validation logloss {loss(model(*valid), valid_labels):.5f}")
    with torch.no_grad():
        shuffled = torch.randperm(len(valid_labels))
        without = loss(model(valid[0], valid[1][shuffled], valid[2][shuffled]), valid_labels)
    print(f"with other users' sequences: validation logloss {without:.5f}")


if __name__ == "__main__":
    main()
