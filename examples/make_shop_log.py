"""Prints a small generated log that is like neither Criteo's nor Avazu's, to try `ctr-features init` on."""

import csv
import random
import sys

draw = random.Random(0)
writer = csv.writer(sys.stdout)
writer.writerow(["Impression ID", "clicked", "shown at", "page.type", "price", "tags"])
for number in range(5000):
    page, price = draw.choice(["search", "product", "basket"]), round(draw.lognormvariate(3, 1), 2)
    tags = draw.sample(["sale", "new", "shoes", "toys", "books", "garden"], draw.randint(0, 3))
    chance = 0.05 + 0.2 * ("sale" in tags) + 0.3 * (page == "search" and price < 20)
    shown = f"2025-03-{1 + number // 500:02d}T{draw.randrange(24):02d}:00:00Z"
    writer.writerow([f"i{number}", draw.random() < chance, shown, page, price, "|".join(tags)])
