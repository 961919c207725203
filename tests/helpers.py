import csv
import gzip
import hashlib
import io
import json
import math
import random
from pathlib import Path

import xxhash

from ctr_features.recipe import with_settings
from ctr_features.serving.encoder import Encoder
from ctr_features.serving.stream import encode_stream
from ctr_features.serving.tables import read_model

ROOT = Path(__file__).resolve().parent.parent
SHARED = ROOT.parent / "shared"

SMALL_RECIPE = """
[input]
label = "click"
names = ["click", "views", "site", "user"]

[columns]
views = "integer"
site = "text"
user = "text"

[features.numbers]
kind = "log_squared"
columns = ["views"]

[features.categories]
kind = "category"
columns = ["site", "user"]
min_frequency = 2

[output]
indexing = "md5"
"""


def small_rows(count, seed=0):
    draw = random.Random(seed)
    rows = []
    for _ in range(count):
        site = draw.choice(["news", "sport", "00123456", "1234e567", "café", ""])
        views = draw.choice([None, 0, 1, 260, int(draw.expovariate(0.001))])
        click = int(draw.random() < (0.6 if site == "news" else 0.15))
        rows.append({"click": click, "views": views, "site": site, "user": f"u{int(draw.paretovariate(0.5))}"})
    return rows


def write_csv(path, rows, header=True, **dialect):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]), **{"lineterminator": "\n"} | dialect)
        if header:
            writer.writeheader()
        writer.writerows(rows)
    return path


def write(path, text):
    path.write_text(text)
    return path


def read_csv(path, **options):
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file, **options))


def lines(path):
    """Of a file, or of a folder's parts in name order."""
    parts = sorted(path.glob("part-*")) if path.is_dir() else [path]
    data = b"".join(gzip.decompress(part.read_bytes()) if part.suffix == ".gz" else part.read_bytes() for part in parts)
    return data.decode().split("\n")[:-1]


def streamed(model, text, settings=()):
    """What `ctr-features encode` prints."""
    fitted, tables = read_model(model)
    encoder, target = Encoder(with_settings(fitted, settings), tables), io.BytesIO()
    encode_stream(encoder, io.BufferedReader(io.BytesIO(text.encode())), target)
    return target.getvalue().decode().splitlines()


def manifest(output):
    return json.loads((output / "manifest.json").read_text())


def tree(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def md5_index(key, bins=1_000_000):
    return int(hashlib.md5(key.encode()).hexdigest(), 16) % (bins - 1) + 1


def xxh64_index(size, *texts):
    seed = 42
    for text in texts:
        seed = xxhash.xxh64(text.encode(), seed=seed).intdigest()
    return int.from_bytes(seed.to_bytes(8), signed=True) % size


def integer_key(name, value):
    """The 3 Idiots' rule, as they stated it."""
    if value in (None, ""):
        return f"{name}-"
    return f"{name}-SP{value}" if int(value) <= 2 else f"{name}-{int(math.log(int(value)) ** 2)}"


def indices(line):
    return [int(token.split(":")[1]) for token in line.split()[1:]]


def generated_methods(data):
    """The size of the largest method in each whole-stage pipeline of a DataFrame's plan."""
    debug = data.sparkSession._jvm.org.apache.spark.sql.execution.debug.package
    stages = debug.codegenStringSeq(data._jdf.queryExecution().executedPlan())
    return [stages.apply(number)._3().maxMethodCodeSize() for number in range(stages.size())]
