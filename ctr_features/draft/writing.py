"""The draft itself: a commented recipe that a run accepts."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ctr_features import limits
from ctr_features.draft.cells import Cells, with_notation
from ctr_features.draft.columns import Guess, guess_column
from ctr_features.draft.history import history_keys
from ctr_features.draft.labels import gives_label_away, with_label
from ctr_features.draft.sampling import Sample, sample_log
from ctr_features.errors import FeatureError
from ctr_features.logs.layout import find_layout
from ctr_features.model.durations import DAY, shown_time
from ctr_features.model.schema import Column, Input, fold_name
from ctr_features.model.values import label_reader
from ctr_features.recipe import parse_recipe
from ctr_features.recipe.columns import read_input
from ctr_features.recipe.settings import expand

# Each table's name, the roles of its columns, its settings, and why.
_FEATURES = [
    ("categories", ["category"], 'kind = "category"\nmin_frequency = {rare}', "Rarer values share one index."),
    ("counts", ["count"], 'kind = "log_squared"', "Whole numbers, in bins that widen as they grow."),
    ("amounts", ["amount"], 'kind = "buckets"\nquantiles = 16', 'Equally full buckets. For a value, use "number".'),
    ("hour_of_day", ["time"], 'kind = "hour"', "In UTC, unless you set input.time_zone."),
    ("weekday", ["time", "date"], 'kind = "weekday"', "Monday is 0."),
    ("lists", ["list"], 'kind = "bag"\nmin_frequency = {rare}', "Each list as a bag of its items."),
]
_OPTIONS = """
# Boosted-tree leaves over all of the above.
# [trees]
# count = 30

# Hold rows out for validation, if you have no --valid log.
# [split]
# {split}
"""
_SMALL_LOG = 1_000  # rows, in which few values are seen five times
_LONGEST_TOKEN = 24  # of a libffm line, in bytes


def draft(
    paths: Sequence[str], label: str | None = None, separator: str | None = None, skips_bad_rows: bool = False
) -> str:
    log = ", ".join(paths)
    sample = sample_log(paths, separator and read_input({"separator": separator}).separator)
    columns = [Cells(name, cells) for name, cells in sample.columns.items()]
    settings, number_doubt = with_notation(sample.settings, columns)
    settings = with_label(settings, columns, label, log)
    labels = _checked_labels(sample, settings, log, skips_bad_rows)

    guesses = [_guess(cells, sample, labels, settings) for cells in columns if cells.name != settings.label]
    times = [guess for role in ("time", "date") for guess in guesses if guess.role == role and guess.is_complete]
    if times and times[0].role == "time":
        guesses = [_unused(g, "the day of the rows' time") if _is_folder_date(g, sample) else g for g in guesses]
    if all(guess.role in ("id", "unused") for guess in guesses):
        why = "".join(f" {guess.column.name}: {guess.comment}." for guess in guesses[:3])
        raise FeatureError(f"No column of {log} can be made into a feature.{why} Check its header, or try --separator.")
    ids = [guess.column.name for guess in guesses if guess.role == "id"]
    settings = replace(settings, ids=ids, time=times[0].column.name if times else None)

    rows = f"{'all' if sample.is_whole else 'a sample of'} {sample.rows:,} rows"
    row_times = _row_times(times[0].column, columns, settings) if times else []
    history = _history_tables(guesses, sample, row_times)
    lines = [
        f"# Drafted from {rows} of {_toml(Path(paths[0]).name)}. docs/recipes.md has every setting.",
        "# Read any comment that starts with 'unsure', and remove any column that is known only after the click.",
        *(
            ["\nupdatable = true  # keep the counts of rare values too, which `ctr-features update` needs"]
            if times
            else []
        ),
        *_input_table(settings, number_doubt, labels),
        "\n[columns]",
        *map(_column_line, guesses),
        *_feature_tables(guesses, rare=2 if sample.rows < _SMALL_LOG else 5),
        *history,
        _OPTIONS.format(
            split=f'valid_from = "{shown_time(row_times[len(row_times) * 4 // 5])}"'
            if history
            else "valid_fraction = 0.2"
        ),
        "[output]",
        _format_line(guesses, sample),
        'indexing = "dense"  # no collisions, and the smallest model\n',
    ]
    recipe = parse_recipe(text := "\n".join(lines), source="drafted")
    in_files = [column for column in recipe.columns if column.name not in sample.folder_columns]
    for source, head in sample.heads.items():
        find_layout(head, source, recipe.input, in_files)
    return text


def _checked_labels(sample: Sample, settings: Input, log: str, skips_bad_rows: bool) -> list[int | None]:
    """Refuses a log that a run would."""
    cells, read = sample.columns[settings.label], label_reader(settings)
    signs = {cell: read(cell) for cell in set(cells)}
    labels = [sign and max(sign, 0) for sign in map(signs.__getitem__, cells)]
    bad = sample.bad_rows + [f"{log}: a row has no {settings.label!r}"] * labels.count(None)
    total = sample.rows + len(sample.bad_rows)
    if bad and not skips_bad_rows:
        raise FeatureError(
            f"{bad[0]}. {len(bad):,} of {total:,} sampled rows are bad. To set such rows aside, "
            "give --bad-rows skip both here and to the run."
        )
    if len(bad) > settings.max_bad_share * total:
        raise FeatureError(f"{bad[0]}. {len(bad):,} of {total:,} sampled rows are bad, which is too many to skip.")
    if sample.is_whole and len(set(labels) - {None}) < 2:
        raise FeatureError(f"{log} has one class only in {settings.label!r}. Name the label with --label.")
    return labels


def _guess(cells: Cells, sample: Sample, labels: Sequence[int | None], settings: Input) -> Guess:
    if why := sample.unusable.get(cells.name):
        return Guess(Column(cells.name), "unused", why)
    if expand([cells.name]) != [cells.name]:
        return Guess(Column(cells.name), "unused", "its name reads as a range of names. Rename it")
    guess = guess_column(cells, settings)
    if guess.role not in ("id", "unused") and (why := gives_label_away(cells, labels, settings)):
        return _unused(guess, f"left out as a leak: {why}")
    if guess.role in ("count", "amount") and not sample.is_whole:  # a fraction may be among the other rows
        return replace(guess, column=Column(cells.name, "number"))
    return guess


def _unused(guess: Guess, why: str) -> Guess:
    return replace(guess, role="unused", comment=why)


def _is_folder_date(guess: Guess, sample: Sample) -> bool:
    name = guess.column.name
    return guess.role == "date" and (name in sample.folder_columns or fold_name(name) in ("dt", "ds", "day", "date"))


def _input_table(settings: Input, number_doubt: str | None, labels: Sequence[int | None]) -> list[str]:
    comments = {
        "label_threshold": f"unsure: a number from this up is taken for a click ({labels.count(1) / len(labels):.0%})",
        "ids": "passed through to the output, and never features",
        "time": "every row must have it",
        "null_values": "besides an empty cell",
        "names": "the log has no header that names its columns",
        "quotes": "as Spark writes CSV",
        "thousands": number_doubt,
    }
    lines, defaults = ["\n[input]"], vars(Input(label=""))
    for key, value in vars(settings).items():
        if value != defaults[key]:
            lines.append(f"{key} = {_toml(value)}" + (f"  # {comments[key]}" if comments.get(key) else ""))
    return lines


def _feature_tables(guesses: Sequence[Guess], rare: int) -> list[str]:
    lines, taken = [], {guess.column.name for guess in guesses}
    for name, roles, settings, why in _FEATURES:
        if columns := [guess.column.name for guess in guesses if guess.role in roles]:
            while name in taken:
                name += "_"
            lines += [f"\n# {why}", f"[features.{name}]", settings.format(rare=rare), f"columns = {_toml(columns)}"]
    return lines


def _row_times(column: Column, columns: Sequence[Cells], settings: Input) -> list[int]:
    [cells] = (each for each in columns if each.name == column.name)
    return sorted((cells.read_as(column, settings) or Counter()).elements())


def _history_tables(guesses: Sequence[Guess], sample: Sample, times: list[int]) -> list[str]:
    if not times or times[0] // 60 == times[-1] // 60 or not (keys := history_keys(guesses, sample.columns)):
        return []
    every = '"1d"  # what a model that is refreshed daily can serve. A shorter step needs encoder.observe'
    if sample.is_whole and times[0] // DAY == times[-1] // DAY:
        every = '"1m"  # unsure: the log lies within one day. Serving a step this short needs encoder.observe'
    lines = ["\n# A row sees the events before the last whole step.", "[history]", f"every = {every}"]
    for columns in keys:
        lines += [f"\n# Past views and clicks of each {_one_line(' and '.join(columns))}, and how recent they are."]
        lines += [
            f"[features.{_toml('_'.join([*columns, 'history']))}]",
            'kind = "history"',
            f"columns = {_toml(columns)}",
        ]
    return lines


def _format_line(guesses: Sequence[Guess], sample: Sample) -> str:
    def longest(column: Column) -> int:
        cells = sample.columns[column.name]
        return max(len(c) if isinstance(c, tuple) else sum(map(str(c).count, {column.separator, ","})) for c in cells)

    tokens = len(guesses) + sum(longest(guess.column) for guess in guesses if guess.role == "list")
    if tokens * _LONGEST_TOKEN > limits.LIBFFM_LINE_BYTES:
        return 'format = "libsvm"  # its lists are too long for libffm'
    return 'format = "libffm"  # or libsvm, parquet, indices'


def _column_line(guess: Guess) -> str:
    line = f"{_declaration(guess.column)}  # {_one_line(guess.comment)}"
    return f"# {line}" if guess.role == "unused" else line


def _declaration(column: Column) -> str:
    detail = {"time": f"format = {_toml(column.format)}", "list": f"separator = {_toml(column.separator)}"}
    kind = f'{{ type = "{column.type}", {detail[column.type]} }}' if column.type in detail else f'"{column.type}"'
    return f"{_toml(column.name)} = {kind}"


def _toml(value: object) -> str:
    """JSON's texts, numbers and lists are TOML's too."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def _one_line(comment: str) -> str:
    return "".join(character if character.isprintable() else " " for character in comment)
