"""The files of a saved model, beside its JSON. Each engine reads and writes the tables by these schemas."""

from collections.abc import Iterable

from ctr_features.model.history import MERGES
from ctr_features.model.steps import Step

BOOSTER_FILE = "xgboost.json"
# Types are as Spark's SQL spells them.
SCHEMAS = {
    "values": {"slot": "INT", "value": "STRING", "count": "BIGINT", "clicks": "BIGINT", "code": "INT"},
    "tallies": {
        "slot": "INT",
        "value": "STRING",
        "parts": "ARRAY<INT>",
        "counts": "ARRAY<BIGINT>",
        "clicks": "ARRAY<BIGINT>",
    },
    # A timeline's key is the hash of its values.
    "totals": {"slot": "INT"} | dict.fromkeys(["key", "tick", *MERGES], "BIGINT"),
    "last_clicks": {"slot": "INT", "key": "BIGINT", "tick": "BIGINT", "time": "BIGINT", "item": "STRING"},
    "rates": {"slot": "INT", "value": "STRING", "part": "INT", "count": "BIGINT", "clicks": "BIGINT"},  # of format 1
}
# An updatable model also keeps the values that are still too rare for these tables, where only an update looks.
RARE_TABLES = {"rare_values": "values", "rare_tallies": "tallies"}
SCHEMAS |= {name: SCHEMAS[table] for name, table in RARE_TABLES.items()}


def slots_in(table: str, steps: Iterable[Step]) -> list[int]:
    return [step.slot for step in steps if step.table == RARE_TABLES.get(table, table)]  # type: ignore[attr-defined]


def part_name(table: str, number: int) -> str:
    return f"{table}/part-{number:05d}.parquet"
