"""Writes a generated ad log, one file a day, and a table of its ads.

Each user likes one topic, and each ad has a topic and an appeal. New ads and users come every day.
"""

import argparse
import csv
import math
import random
from datetime import datetime, timedelta
from pathlib import Path

TOPICS = ["cars", "food", "games", "music", "sport", "travel"]
FIRST_DAY = datetime(2025, 3, 1)


def write_csv(path: Path, header: list[str], rows: list[list]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([header, *rows])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--days", type=int, default=10)
    parser.add_argument("--rows", type=int, default=5000, help="in a day")
    given, draw = parser.parse_args(), random.Random(0)
    likes: list[str] = []
    ads: list[tuple[str, float]] = []
    for day in range(given.days):
        likes += draw.choices(TOPICS, k=10 if day else 400)
        ads += [(draw.choice(TOPICS), draw.gauss(0, 0.4)) for _ in range(3 if day else 60)]
        start, rows = FIRST_DAY + timedelta(day), []
        for second in sorted(draw.randrange(86400) for _ in range(given.rows)):
            user, ad, device = draw.randrange(len(likes)), draw.randrange(len(ads)), draw.choice(["phone", "desktop"])
            (topic, appeal), price = ads[ad], round(draw.lognormvariate(3, 0.7), 2)
            log_odds = (
                -2.4 + 2.2 * (topic == likes[user]) + appeal + 0.4 * (device == "phone") - math.log(price / 20) / 2
            )
            click = int(draw.random() < 1 / (1 + math.exp(-log_odds)))
            rows.append([(start + timedelta(seconds=second)).isoformat(), f"u{user}", f"a{ad}", device, price, click])
        write_csv(
            given.folder / f"{start:%Y-%m-%d}.csv", ["time", "user_id", "ad_id", "device", "price", "click"], rows
        )
    write_csv(given.folder / "ads.csv", ["ad_id", "topic"], [[f"a{ad}", topic] for ad, (topic, _) in enumerate(ads)])


if __name__ == "__main__":
    main()
