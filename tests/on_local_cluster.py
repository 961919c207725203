"""Runs views, a history and an Estimator over shuffles whose order varies. `test_cluster.py` starts it."""

import sys
from pathlib import Path

from ctr_features import cli
from ctr_features.job.options import Options
from ctr_features.launch.session import start_session
from ctr_features.ml import FeatureEstimator
from ctr_features.spark import blocks

folder, recipe = Path(sys.argv[1]), sys.argv[2]
spark = start_session(Options(output=""))
spark.read.csv(str(folder / "log"), header=True).createOrReplaceTempView("log")
VIEWS = {
    "unique": "SELECT DISTINCT * FROM log",
    "joined": "SELECT /*+ SHUFFLE_HASH(a) */ a.id, click, views, site, user FROM (SELECT id, click, views FROM log) a "
    "JOIN (SELECT id, site, user FROM log) b ON a.id = b.id",
}
for name, query in VIEWS.items():
    spark.sql(query).createOrReplaceTempView(name)
    spark.conf.set("spark.sql.shuffle.partitions", "5")
    settings = ['--set=input.ids=["id"]', "--set=split.valid_fraction=0.3"]
    assert (
        cli.main(["run", "--recipe", recipe, "--train", f"table:{name}", *settings, f"--output={folder / name}"]) == 0
    )

blocks.MOST_ROWS = 100
events = ["--recipe", str(folder / "history.toml"), "--train", str(folder / "events.csv"), "--engine=spark"]
assert cli.main(["run", *events, "--set=history.every=1m", f"--output={folder / 'history'}"]) == 0

data = spark.sql(VIEWS["joined"]).distinct()
model = FeatureEstimator(recipe, ["trees.count=2"], "libffm").fit(data)
model.save(str(folder / "estimator"))
model.transform(data).select("id", "line").write.json(str(folder / "lines"))
