"""Opens a model of format version 2, so that it encodes as it always did.

Its counts and click rates by period become a history that has no `span`, and so takes no new events. Each engine
reshapes their tallies to match as it opens them.
"""

from typing import Any

ALL_KEYS = "tallies_of_all_keys"  # in the training figures: the slot of the timeline with no key, and its `Tally`
_FIGURES = [["outcomes", 0], ["clicks", 0]]


def upgraded(body: dict[str, Any]) -> dict[str, Any]:
    """The JSON of a format-2 model, as today's format has it."""
    periods = [step for step in body["steps"] if step["kind"] == "Period"]
    if not periods:
        return body
    [period] = periods
    free_slot = 1 + max(step.get("slot", 0) for step in body["steps"])
    steps: list[dict[str, Any]] = []
    training = dict(body["training"])

    def add(kind: str, name: str, inputs: list[str], **settings: Any) -> str:
        if not any(step["name"] == name for step in steps):
            steps.append({"kind": kind, "name": name, "inputs": inputs, **settings})
        return name

    def figures(name: str, keys: list[str], slot: int) -> list[str]:
        timing = {"every": period["seconds"], "delay": 0, "keep": None, "skips_missing": False}
        inputs = [body["input"]["time"], *period["inputs"], *keys]
        totals = add("Totals", f"{name} totals", inputs, slot=slot, figures=_FIGURES, **timing)
        return [add("Figure", f"{name} {figure}", [totals], position=k) for k, (figure, _) in enumerate(_FIGURES)]

    for step in body["steps"]:
        if step["kind"] == "Count":
            outcomes, _ = figures(step["name"], step["inputs"][:1], step["slot"])
            add("Frequent", step["name"], [outcomes], min_frequency=step["min_frequency"])
        elif step["kind"] == "ClickRate":
            inputs = [*figures(step["name"], step["inputs"][:1], step["slot"]), *figures(period["name"], [], free_slot)]
            add("Rate", step["name"], inputs, **{key: step[key] for key in ("min_frequency", "smoothing", "relative")})
            training[ALL_KEYS] = [free_slot, step["totals"]]
        elif step is not period:
            steps.append(step)
    return body | {"steps": steps, "training": training}
