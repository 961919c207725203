"""The commands. Each imports only what it needs, as a serving install has no pyspark."""

import argparse
import os
import shlex
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from ctr_features import arguments
from ctr_features.errors import FeatureError
from ctr_features.launch.class_sharing import archive_classes
from ctr_features.options import Options
from ctr_features.recipe import with_settings
from ctr_features.summary import summary


def main(argv: Sequence[str] | None = None, job_recipe: str | None = None) -> int:
    parser = arguments.parser()
    given = parser.parse_args(argv)
    try:
        if given.command in ("run", "fit", "transform"):
            _run(arguments.run_options(parser, given, job_recipe))
        else:
            {"init": _init, "encode": _encode, "explain": _explain}[given.command](given)
    except BrokenPipeError:  # as when piped to `head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (FeatureError, OSError) as error:
        if getattr(given, "verbose", False):
            raise
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("Interrupted. Run the same command to go on.", file=sys.stderr)
        return 130
    return 0


def job(recipe: str | None = None) -> None:
    """The body of a script in `spark_jobs/`."""
    sys.exit(main(["run", *sys.argv[1:]], recipe))


def _run(options: Options) -> None:
    if not find_spec("pyspark"):
        raise FeatureError("This command needs pyspark, which a serving install leaves out. Run: pip install pyspark")
    from ctr_features.spark.run import run

    print(summary(run(options)), flush=True)
    if "PYSPARK_GATEWAY_PORT" not in os.environ:  # under spark-submit the JVM is not ours
        archive_classes()


def _init(given: argparse.Namespace) -> None:
    from ctr_features.draft.writing import draft

    if given.output and Path(given.output).exists():
        raise FeatureError(f"{given.output} already exists. Give --output a new file.")
    text = draft(given.log, given.label, given.separator, given.bad_rows == "skip")
    if given.output:
        Path(given.output).write_text(text, "utf-8")
        command = ["ctr-features", "run", "--recipe", given.output, "--train", *given.log, "--output", "out"]
        command += ["--bad-rows", "skip"] if given.bad_rows == "skip" else []
        print(f"Wrote {given.output}. Read it, then run: {shlex.join(command)}")
    else:
        sys.stdout.write(text)


def _encode(given: argparse.Namespace) -> None:
    from ctr_features.serving.encoder import Encoder
    from ctr_features.serving.stream import encode_stream
    from ctr_features.serving.tables import read_model

    model, tables = read_model(given.model)
    encode_stream(Encoder(with_settings(model, given.set), tables), sys.stdin.buffer, sys.stdout.buffer, given.format)  # type: ignore[arg-type]


def _explain(given: argparse.Namespace) -> None:
    from ctr_features.serving.explain import explain
    from ctr_features.serving.tables import read_model

    query = " ".join(given.query) or sys.stdin.readline()
    print(explain(*read_model(given.model), query, given.format, given.field))
