"""The command line's grammar."""

import argparse
from itertools import product

from ctr_features import __version__
from ctr_features.errors import WARNED
from ctr_features.formats import FORMATS, TEXT_FORMATS
from ctr_features.job.options import Options
from ctr_features.recipe import built_in_names

_SETS = ("train", "valid", "test", "data")
_PATHS = "files, folders or globs on any Hadoop file system, or table:NAME"


def parser() -> argparse.ArgumentParser:
    main = argparse.ArgumentParser(prog="ctr-features", description="Turn click logs into model-ready features.")
    main.add_argument("--version", action="version", version=__version__)
    commands = main.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, purpose: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)

    run, fit = command("run", "fit a recipe and encode the logs"), command("fit", "fit a recipe and stop at the model")
    transform = command("transform", "encode a log with a saved model")
    update = command("update", "advance a saved model by new rows, moving no index, and encode them")
    update.add_argument(
        "--train", required=True, nargs="+", action="extend", metavar="P", help=f"the new rows: {_PATHS}"
    )
    update.add_argument("--table", action="append", default=[], metavar="NAME=P", help="replace a joined table")
    for each in run, fit:
        each.add_argument(
            "--recipe", metavar="NAME_OR_FILE", help=f"a TOML file, or one of {', '.join(built_in_names())}"
        )
        each.add_argument("--train", nargs="+", action="extend", metavar="P", help=f"the log to fit on: {_PATHS}")
        each.add_argument("--demo", action="store_true", help="use a generated log in place of --train")
    for each, name in product((run, update), ("valid", "test")):
        each.add_argument(f"--{name}", nargs="+", action="extend", metavar="P", help="a log to encode, never fitted on")
    run.add_argument("--model", metavar="DIR", help="encode with this saved model, and fit nothing")
    transform.add_argument("--input", dest="data", required=True, nargs="+", action="extend", metavar="P", help=_PATHS)

    init = command("init", "draft a recipe from a log")
    init.add_argument("log", nargs="+", metavar="LOG", help="local files, folders or globs")
    init.add_argument("--separator", help='what divides the cells, such as "::" or tab, if it is unusual')
    init.add_argument("--bad-rows", choices=["fail", "skip"], default="fail", help="skip drafts from the good rows")
    init.add_argument("--label", metavar="COLUMN", help="the column of clicks, if it is not plain which")
    init.add_argument("--output", metavar="FILE", help="write the recipe here, not to standard output")
    evaluate = command("evaluate", "say what each feature of a run is worth, or whether two runs differ")
    evaluate.add_argument("folder", metavar="DIR", help="a run with a train and a valid set")
    evaluate.add_argument("other", nargs="?", metavar="OTHER", help="another run on the same rows, to compare it with")

    encode = command("encode", "encode standard input to standard output, with no Spark")
    explain = command("explain", "say what some indices, or the tokens of a line, mean")
    explain.add_argument("query", nargs="*", metavar="INDEX_OR_LINE", help="read from standard input if left out")
    explain.add_argument("--field", metavar="NAME", help="the indices are this field's own, as in the indices format")

    for each in transform, update, encode, explain:
        each.add_argument("--model", required=True, metavar="DIR", help="a saved model")
    for each in encode, explain:
        each.add_argument("--format", choices=TEXT_FORMATS, help="default: the recipe's")
    for each in run, fit, transform, update:
        each.add_argument("--output", required=True, metavar="DIR", help="a new folder")
        each.add_argument("--format", choices=FORMATS, help="default: the recipe's")
        each.add_argument("--overwrite", action="store_true", help="replace an earlier result in DIR")
        each.add_argument(
            "--bad-rows", choices=["fail", "skip"], default="fail", help="skip keeps them in DIR/rejected"
        )
        each.add_argument("--engine", choices=["local", "spark"], help="default: local if every path is, else spark")
        each.add_argument("--fail-on-warning", action="store_true", help=f"exit with {WARNED} if the result has any")
        each.add_argument("--verbose", action="store_true", help="show Spark's log, and stack traces")
    for each in run, transform, update:
        each.add_argument("--single-file", action="store_true", help="one text file a set, not part files")
        each.add_argument(
            "--as-new-rows",
            action="store_true",
            help="the model was fitted on none of these rows",
        )
    for each in run, fit, transform, update, encode:
        each.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="change a recipe setting")
    return main


def run_options(main: argparse.ArgumentParser, arguments: argparse.Namespace, job_recipe: str | None = None) -> Options:
    """`job_recipe` is the recipe of a script in `spark_jobs/`, which --recipe or --model replaces."""
    given = vars(arguments).get
    inputs = {name: paths for name in _SETS if (paths := given(name))}
    if given("recipe") and given("model"):
        main.error("a saved model has its own recipe. Give --recipe to fit anew, or --model to encode, and not both")
    if not (given("recipe") or given("model") or job_recipe):
        main.error("give --recipe, or --model to encode with a saved model")
    if given("demo") and inputs:
        main.error("--demo makes its own logs, so leave out --train, --valid and --test")
    if not (given("demo") or given("train") or (given("model") and inputs)):
        main.error("give --train, or --demo for a generated log")
    new_tables: dict[str, list[str]] = {}
    for name, _, path in (each.partition("=") for each in given("table") or ()):
        if not (name and path):
            main.error("--table must look like ads=logs/ads.csv")
        new_tables.setdefault(name, []).append(path)
    return Options(
        output=arguments.output,
        recipe=None if given("model") else arguments.recipe or job_recipe,
        model=given("model"),
        inputs=inputs,
        overrides=arguments.set + ([f"output.format={arguments.format}"] if arguments.format else []),
        engine=arguments.engine,
        demo=bool(given("demo")),
        fit_only=arguments.command == "fit",
        single_file=bool(given("single_file")),
        overwrite=arguments.overwrite,
        skip_bad_rows=arguments.bad_rows == "skip",
        as_new_rows=bool(given("as_new_rows")),
        verbose=arguments.verbose,
        is_update=arguments.command == "update",
        new_tables=new_tables,
        fails_on_warning=arguments.fail_on_warning,
    )
