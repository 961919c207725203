"""The commands. Each imports only what it needs, as a serving install has no pyspark."""

import argparse
import os
import shlex
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from ctr_features.cli import arguments
from ctr_features.cli.summary import summary
from ctr_features.errors import WARNED, BadInput, FeatureError, ResultExists, failing_as
from ctr_features.job.options import Options
from ctr_features.launch.class_sharing import archive_classes
from ctr_features.recipe import with_settings


def main(argv: Sequence[str] | None = None, job_recipe: str | None = None, owns_process: bool = False) -> int:
    parser = arguments.parser()
    given = parser.parse_args(argv)
    try:
        if given.command in ("run", "fit", "transform", "update"):
            return _run(arguments.run_options(parser, given, job_recipe), owns_process)
        {"init": _init, "encode": _encode, "explain": _explain, "evaluate": _evaluate}[given.command](given)
    except BrokenPipeError:  # as when piped to `head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (FeatureError, OSError) as error:
        if getattr(given, "verbose", False):
            raise
        print(f"error: {error}", file=sys.stderr)
        return getattr(error, "exit_code", 1)
    except KeyboardInterrupt:
        print("Interrupted. Run the same command to go on.", file=sys.stderr)
        return 130
    return 0


def program() -> None:
    """The `ctr-features` command, which has its process to itself."""
    sys.exit(main(owns_process=True))


def job(recipe: str | None = None, command: str = "run") -> None:
    """The body of a script in `spark_jobs/`."""
    sys.exit(main([command, "--engine=spark", *sys.argv[1:]], recipe))


def _run(options: Options, owns_process: bool) -> int:
    from ctr_features.cli import engines

    def hide_unused_libraries() -> None:
        if owns_process:
            sys.meta_path.insert(0, _HideUnusedLibraries)  # type: ignore[arg-type]

    manifest = engines.run(options, before_local=hide_unused_libraries)
    print(summary(manifest), flush=True)
    if "PYSPARK_GATEWAY_PORT" not in os.environ:  # under spark-submit the JVM is not ours
        archive_classes()
    return WARNED if options.fails_on_warning and manifest["warnings"] else 0


class _HideUnusedLibraries:
    """pyarrow and XGBoost import these wherever they are installed, which takes longer than a small run."""

    @staticmethod
    def find_spec(name: str, *_: object) -> None:
        if name in ("pandas", "sklearn"):
            raise ModuleNotFoundError(name, name=name)


def _init(given: argparse.Namespace) -> None:
    from ctr_features.draft.writing import draft

    if given.output and Path(given.output).exists():
        raise ResultExists(f"{given.output} already exists. Give --output a new file.")
    with failing_as(BadInput):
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
    encoder = Encoder(with_settings(model, given.set), tables)
    with failing_as(BadInput):
        encode_stream(encoder, sys.stdin.buffer, sys.stdout.buffer, given.format)  # type: ignore[arg-type]


def _evaluate(given: argparse.Namespace) -> None:
    if not all(map(find_spec, ("sklearn", "jinja2", "leather"))):
        raise FeatureError("A serving install lacks what evaluate needs. Run: pip install scikit-learn jinja2 leather")
    from ctr_features.evaluation import results

    print(results.summary(results.evaluate(given.folder, given.other)))
    print(f"Wrote {Path(given.folder, results.EVALUATION_FILE)}, and a chart in report.html")


def _explain(given: argparse.Namespace) -> None:
    from ctr_features.serving.explain import explain
    from ctr_features.serving.tables import read_model

    query = " ".join(given.query) or sys.stdin.readline()
    print(explain(*read_model(given.model), query, given.format, given.field))
