"""History as docs/history.md defines it, by a plain loop over events."""

import random

import pyarrow.parquet as pq

START = 1_700_006_400  # a midnight
WINDOWS = {"_2m": 120, "_1h": 3600, "": None}
SMOOTHING, LENGTH = 5, 3
RECIPE = f"""
input = {{ time = "at", ids = ["id"] }}
columns = {{ at = {{ type = "time", format = "epoch" }}, user = "text", ad = "integer" }}
output.format = "indices"

[features]
ads = {{ kind = "category", columns = ["ad"] }}
user = {{ kind = "history", columns = ["user"], windows = ["2m", "1h", "all"], output = "number" }}
pair = {{ kind = "history", columns = ["user", "ad"], figures = ["views", "since_click"], output = "number" }}
clicked = {{ kind = "sequence", columns = ["ad"], clicked_by = ["user"], length = {LENGTH}, dictionary = "ads" }}
again = {{ kind = "contains", columns = ["clicked", "ad"], output = "number" }}
"""


def timing(every, delay, keep="10m"):
    return [f"history.every={every}s", f"history.delay={delay}s", f"history.keep={keep}"]


def events(count, seed, first=0, last=9000, unlabelled=0.0):
    """In no order. Many share an instant, many lie on or beside the edge of a window, and one user has half."""
    draw = random.Random(seed)
    return [
        {
            "id": f"{seed}-{number}",
            "at": START
            + min(max(draw.randrange(first, last) // 60 * 60 + draw.choice([-1, 0, 0, 1, 30]), first), last),
            "user": draw.choice(["hot", "hot", "hot", None, f"u{draw.randrange(9)}", f"u{draw.randrange(90)}"]),
            "ad": draw.choice([None, *range(7, 13)]),
            "label": None if draw.random() < unlabelled else int(draw.random() < 0.3),
        }
        for number in range(count)
    ]


def written(folder):
    return [row for part in sorted(folder.glob("part-*")) for row in pq.read_table(part).to_pylist()]


def codes(rows, found):
    return {row["ad"]: columns["ad_index"] for row, columns in zip(rows, found, strict=True)}


def cut_off(row, every, delay):
    return (row["at"] - delay) // every * every


def expected(row, timeline, every, delay, code_of):
    """The row's columns in the `indices` format, where a missing number is 0."""
    end = cut_off(row, every, delay)
    past = [event for event in timeline if event["at"] < end]
    own = [event for event in past if row["user"] and event["user"] == row["user"]]
    pair = [event for event in own if row["ad"] and event["ad"] == row["ad"]]

    def since(pick, some):
        return row["at"] - pick(event["at"] for event in some) if some else 0

    def clicks(some):
        return [event for event in some if event["label"] == 1]

    def outcomes(some):
        return sum(event["label"] is not None for event in some)

    numbers = {"user.since_first": since(min, own), "user.since_last": since(max, own)}
    numbers |= {"user.since_click": since(max, clicks(own)), "pair.since_click": since(max, clicks(pair))}
    prior = (len(clicks(past)) + 0.5) / (outcomes(past) + 1)
    for suffix, window in WINDOWS.items():
        recent = [event for event in own if window is None or event["at"] >= end - window]
        rate = min((len(clicks(recent)) + SMOOTHING) / (outcomes(recent) + SMOOTHING / prior), 1)
        numbers |= {f"user.views{suffix}": len(recent), f"user.clicks{suffix}": len(clicks(recent))}
        numbers |= {f"user.rate{suffix}": rate if row["user"] and outcomes(past) else 0}
    items = [item for _, item in sorted((e["at"], str(e["ad"])) for e in clicks(own) if e["ad"])][-LENGTH:]
    numbers |= {"pair.views": len(pair), "again": items.count(str(row["ad"]))}
    padded = [code_of.get(int(item), 0) for item in items] + [0] * (LENGTH - len(items))
    return {f"{name}_value": value for name, value in numbers.items()} | {
        "clicked_index": padded,
        "clicked_length": len(items),
    }


def check(found, rows, timeline, every, delay, code_of):
    assert len(found) == len(rows)
    for columns, row in zip(found, rows, strict=True):
        for name, value in expected(row, timeline, every, delay, code_of).items():
            is_near = "rate" in name and abs(columns[name] - value) < 1e-6
            assert is_near or columns[name] == value, (name, row)
