"""Steps in words."""

import calendar

from ctr_features.model.cross_fitting import ClickRate, Count
from ctr_features.model.durations import spelled
from ctr_features.model.forest import Forest, Leaf, Score
from ctr_features.model.history import Figure, LastClicks, Rate, Since, Timeline
from ctr_features.model.joins import Joined
from ctr_features.model.lists import Length, Occurrences
from ctr_features.model.model import Model, list_names
from ctr_features.model.steps import Cross, Fallback, Flag, Scale, Step, TimePart

_FIGURES = {"outcomes": "count", "first_seen": "first view", "last_seen": "last view", "last_click": "last click"}


def describe(model: Model, name: str) -> str:
    """What a column or a step holds. Binning and indexing keep their input's description."""
    if not (step := model.step_named.get(name)):
        return name
    if isinstance(step, Leaf | Score):
        return f"tree {step.tree + 1}" if isinstance(step, Leaf) else "the trees' score"
    if isinstance(step, Joined):
        return f"{model.step_named[step.inputs[0]].source}.{step.column}"  # type: ignore[attr-defined]
    if isinstance(step, Timeline):
        key = " x ".join(describe(model, each) for each in step.keys)
        return f"last {describe(model, step.inputs[2])} clicked by {key}" if isinstance(step, LastClicks) else key
    first, *others = (describe(model, each) for each in step.inputs)
    match step:
        case TimePart():
            return f"{model.input.time_zone} {step.part} of {first}"
        case Cross():
            return " x ".join([first, *others])
        case Fallback():
            return f"{first} or else {' x '.join(others)}"
        case Flag():
            return _flag_test(model, step, True)
        case Count():
            return f"count of {first}"
        case ClickRate():
            return f"{'relative ' if step.relative else ''}click rate of {first}"
        case Figure():
            figure, window = model.step_named[step.inputs[0]].figures[step.position]  # type: ignore[attr-defined]
            return f"{_FIGURES.get(figure, figure)} of {first}" + (f" in {spelled(window)}" if window else "")
        case Since():
            return f"seconds since the {others[0]}"
        case Rate():
            return f"{'relative ' if step.relative else ''}click rate{others[0].removeprefix('clicks')}"
        case Length():
            return f"length of {first}"
        case Occurrences():
            return f"count of {others[0]} in {first}"
        case Scale():
            logged = f"{step.log} of {first}" if step.log else first
            return (
                logged if (step.shift, step.factor) == (0, 1) else f"({logged} - {step.shift:.6g}) * {step.factor:.6g}"
            )
    return first


def time_part_value(model: Model, step: Step, code: int) -> str | None:
    """An hour or a weekday by its own name, and not as a range."""
    part = model.step_named.get(step.inputs[0])
    if not isinstance(part, TimePart) or code >= part.cycle[2]:
        return None
    return str(code) if part.part == "hour" else calendar.day_name[code]


def _flag_test(model: Model, flag: Flag, is_true: bool) -> str:
    is_list = flag.inputs[0] in list_names(model.columns, model.steps)
    relation = ("lacks", "holds") if is_list else ("!=", "=")
    return f"{describe(model, flag.inputs[0])} {relation[is_true]} {flag.value!r}"


def leaf_rule(model: Model, leaf: Leaf, code: int) -> str:
    forest = model.step_named[leaf.inputs[0]]
    assert isinstance(forest, Forest)
    tree, tests = forest.trees[leaf.tree], []
    for node, goes_left in tree.paths[leaf.nodes[code]]:
        name = forest.inputs[tree.input[node]]
        if isinstance(flag := model.step_named.get(name), Flag):
            tests.append(_flag_test(model, flag, not goes_left))
        else:
            test = f"{describe(model, name)} {'<' if goes_left else '>='} {_short(tree.threshold[node])}"
            tests.append(f"({test} or missing)" if tree.missing_left[node] == goes_left else test)
    return " and ".join(tests) or "every row"


def _short(threshold: float) -> str:
    """Prints a threshold as XGBoost has it. Ours is half a 32-bit step lower, which six digits hide."""
    return f"{threshold:.6g}" if abs(threshold) < 1e6 else f"{threshold:.12g}"
