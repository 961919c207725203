"""The numbers and warnings in a report."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import Any, NamedTuple

from ctr_features.model.describe import describe
from ctr_features.model.fields import Field
from ctr_features.model.forest import Leaf, Score, log_loss
from ctr_features.model.lookups import Dictionary
from ctr_features.model.model import Model, ancestors
from ctr_features.model.steps import Bins, LogSquared, Tags
from ctr_features.report.collisions import Collisions, Loads, has_known_keys
from ctr_features.report.drift import Drift, drifts
from ctr_features.report.sample import FEWEST_ROWS, Sample

_FEWEST_IN_BIN = 30
_FEWEST_OF_A_CLASS = 50  # with fewer, a merely good field can rank them all first by luck
_LOSS_ROWS = 5_000


class FieldFigures(NamedTuple):
    name: str
    source: str
    distinct: int | None
    is_estimate: bool
    kept: int | None
    missing: dict[str, float]  # by set
    rare: dict[str, float | None]


class BinRates(NamedTuple):
    name: str
    rates: list[tuple[str, float]]  # by the bin's meaning, in order


@dataclass
class Figures:
    model: Model
    samples: dict[str, Sample]
    run_warnings: Sequence[str]  # those that need no sample
    references: dict[str, Model]  # by set, the model whose training rows it is compared with

    @property
    def main(self) -> Sample:
        return self.samples.get("train") or next(iter(self.samples.values()))

    @cached_property
    def fields(self) -> list[FieldFigures]:
        return [
            self._field(position, field) for position, field in enumerate(self.model.fields) if not self._is_tree(field)
        ]

    @cached_property
    def collisions(self) -> list[Collisions]:
        hashed = {f.name: f.distinct or 0 for f in self.fields if f.is_estimate}
        fields = self.model.fields
        if fields[0].indexing == "dense":
            return [
                Collisions.expected(field.name, field.size, hashed[field.name])
                for field in fields
                if field.name in hashed
            ]
        found = []
        for name, size in self.model.widths.items():
            members = [field for field in fields if field.group == name]
            are_known = all(has_known_keys(self.model, field) for field in members)
            if counted := self.model.training.get("collisions", {}).get(name):
                found.append(
                    Collisions(f"{'all' if are_known else 'the known keys'} of {name}", size, Loads(*counted), False)
                )
            if not (counted and are_known):
                keys = sum(hashed.get(field.name) or self._known_keys(field) for field in members)
                found.append(Collisions.expected(f"all of {name}", size, keys))
        return found

    @cached_property
    def drift(self) -> dict[str, dict[str, Drift]]:
        """By set, and then by field."""
        found = {name: drifts(model, self.samples[name], name) for name, model in self.references.items()}
        return {name: by_field for name, by_field in found.items() if by_field}

    def stats(self) -> dict[str, Any]:
        sets = {}
        for name, sample in self.samples.items():
            fields = {each.name: {"missing": each.missing[name], "rare": each.rare[name]} for each in self.fields}
            sets[name] = {
                "sampled_rows": sample.size,
                "fields": fields | {k: d._asdict() for k, d in self.drift.get(name, {}).items()},
            }
        return {"sets": sets, "warnings": self.warnings}

    @cached_property
    def bin_rates(self) -> list[BinRates]:
        charts = []
        for field in self.model.fields:
            if isinstance(step := self.model.coded_step(field), Bins | LogSquared):
                rows, clicks = map(Counter.__add__, *self._halves[field.name])
                codes = sorted(int(code) for code, count in rows.items() if count >= _FEWEST_IN_BIN)
                codes.sort(key=lambda code: step.meaning(code) != "missing")
                if len(codes) > 1:
                    rates = [(step.meaning(code), clicks[str(code)] / rows[str(code)]) for code in codes]
                    charts.append(BinRates(describe(self.model, step.name), rates))
        return charts

    @cached_property
    def losses(self) -> dict[str, list[float]]:
        """For each labelled set, the log loss before the first tree and after each."""
        if not (forest := self.model.forest):
            return {}
        curves = {}
        for name, sample in self.samples.items():
            stride = max(1, sample.size * len(forest.trees) // (30 * _LOSS_ROWS))
            rows = [row for row in range(0, sample.size, stride) if sample.labels[row]]
            labels, log_odds = [int(sample.labels[row]) for row in rows], [forest.bias] * len(rows)
            kept = self.model.split.negative_rate if name == "train" else 1
            weights = [1 if label else 1 / kept for label in labels]
            curve = []
            for codes, leaf_weights in (
                [(None, []), *zip(sample.leaves, forest.leaf_weights, strict=True)] if rows else []
            ):
                if codes:
                    log_odds = [odds + leaf_weights[int(codes[row])] for odds, row in zip(log_odds, rows, strict=True)]
                curve.append(sum(map(float.__mul__, map(log_loss, log_odds, labels), weights)) / sum(weights))
            if curve:
                curves[name] = curve
        return curves

    @property
    def tree_inputs(self) -> list[tuple[str, float]]:
        """The most useful, each with its share of the trees' gain."""
        if not (forest := self.model.forest) or not sum(forest.gains):
            return []
        shares = [
            (describe(self.model, name), gain / sum(forest.gains))
            for name, gain in zip(forest.inputs, forest.gains, strict=True)
        ]
        return sorted((pair for pair in shares if pair[1]), key=lambda pair: -pair[1])[:12]

    @cached_property
    def warnings(self) -> list[str]:
        by_name, warnings = {field.name: field for field in self.model.fields}, [*self.run_warnings]
        for figures in self.fields:
            found = [self._warning(figures, by_name[figures.name])] if self.main.size >= FEWEST_ROWS else []
            found += [by_field[figures.name].warning for by_field in self.drift.values() if figures.name in by_field]
            warnings += [f"{figures.name}: {text}" for text in found if text][:1]
        return warnings

    def _warning(self, figures: FieldFigures, field: Field) -> str | None:
        first = "train" if "train" in self.samples else next(iter(self.samples))
        if (auc := self._lone_auc(field)) > 0.97:
            return f"it gives the label away (AUC {auc:.2f} alone). Drop it if it is only known after the click."
        filled_rows = self.model.training["rows"] * (1 - figures.missing[first])
        if (figures.distinct or 0) > max(0.8 * filled_rows, FEWEST_ROWS / 2) and not field.is_bag:
            return (
                "nearly every row has its own value. If it is like an id, list it in input.ids. "
                "If its values will come again, fit on more rows."
            )
        if not ancestors(self.model.steps, field.inputs).isdisjoint(step.name for step in self.model.timelines):
            # The first rows of any log have no past, so it is no fault if later sets have more of it.
            has_no_past = all(share > 0.999 for share in figures.missing.values())
            return "nearly no row has such a past. Make `every` shorter, or check the key." if has_no_past else None
        if figures.missing[first] > 0.999:
            return "it is missing in nearly every row. Check its name and input.null_values."
        if (rare := figures.rare[first] or 0) > 0.95 * (1 - figures.missing[first]):
            return self._why_all_rare(figures, field, rare, is_training=first == "train")
        return None

    def _why_all_rare(self, figures: FieldFigures, field: Field, share: float, is_training: bool) -> str:
        step = self.model.coded_step(field)
        counted = self.model.training["slots"][str(getattr(step, "slot", ""))]
        if not is_training and counted["rare"] < 0.7 * counted["total"]:
            return (
                f"{share:.0%} of rows have a value that the fit never kept. Check that this log spells the column "
                "as the training log did, or fit on newer rows."
            )
        if figures.kept and figures.kept == counted.get("limit"):
            return f"only {figures.kept:,} values are kept, and {share:.0%} of rows have others. Raise max_categories."
        return (
            f"it is all rare ({share:.0%} of rows). If it is the id of a request or a session, list it in input.ids. "
            "If its values will come again, fit on more rows or lower min_frequency."
        )

    @cached_property
    def _halves(self) -> dict[str, list[tuple[Counter[str], Counter[str]]]]:
        """By field, the labelled rows and the clicks of each cell, in the even and in the odd rows of the sample."""
        labels = [self.main.labels[half::2] for half in (0, 1)]
        clicks = [[label == "1" for label in half] for half in labels]
        return {
            name: [
                (Counter(compress(cells[k::2], labels[k])), Counter(compress(cells[k::2], clicks[k]))) for k in (0, 1)
            ]
            for name, cells in self.main.cells.items()
        }

    def _lone_auc(self, field: Field) -> float:
        """How well a field alone ranks half the sample, by click rates taken from the other half."""
        (seen, seen_clicks), (rows, clicks) = self._halves[field.name]
        if field.form == "number":
            return abs(_auc((float(cell or 0), count, clicks[cell]) for cell, count in rows.items()) - 0.5) + 0.5
        prior = seen_clicks.total() / max(1, seen.total())
        return _auc(
            ((seen_clicks[cell] + prior) / (seen[cell] + 1), count, clicks[cell]) for cell, count in rows.items()
        )

    def _field(self, position: int, field: Field) -> FieldFigures:
        missing = {name: sample.missing_share(position) for name, sample in self.samples.items()}
        rare = {name: sample.rare_share(position) for name, sample in self.samples.items()}
        step, distinct, kept = self.model.coded_step(field), None, None
        if isinstance(step, Dictionary | Tags):
            counted = self.model.training["slots"][str(step.slot)]
            distinct, kept = counted["distinct"], counted["kept"]
            if "train" in self.samples and counted["total"] and not field.length:
                rare["train"] = counted["rare"] / counted["total"]
                missing["train"] = missing["train"] if field.is_bag else counted["missing"] / counted["total"]
        elif step:
            kept = self._known_keys(field)
        elif field.form == "key" and not field.is_bag:
            distinct = _estimated_distinct(self.main.cells[field.name], self.model.training["rows"])
        source = " x ".join(describe(self.model, name) for name in field.inputs)
        return FieldFigures(field.name, source, distinct, not step and distinct is not None, kept, missing, rare)

    def _known_keys(self, field: Field) -> int:
        step = self.model.coded_step(field)
        if isinstance(step, LogSquared) and step.top is None:
            return len(set(self.main.cells[field.name]))
        return step.size if step else 1

    def _is_tree(self, field: Field) -> bool:
        step = self.model.coded_step(field)
        names = [step.name, *step.inputs] if step else []
        return any(isinstance(self.model.step_named.get(name), Leaf | Score) for name in names)


def _auc(groups: Iterable[tuple[float, int, int]]) -> float:
    """The AUC of groups of (score, rows, clicks). With too few of either class to tell, it is 0.5."""
    by_score: dict[float, list[int]] = {}
    for score, rows, clicks in groups:
        totals = by_score.setdefault(score, [0, 0])
        totals[0] += rows - clicks
        totals[1] += clicks
    below, area, all_clicks = 0, 0.0, 0
    for _, (others, clicks) in sorted(by_score.items()):
        area += clicks * (below + others / 2)
        below, all_clicks = below + others, all_clicks + clicks
    return area / (below * all_clicks) if min(below, all_clicks) >= _FEWEST_OF_A_CLASS else 0.5


def _estimated_distinct(cells: Sequence[str], rows: int) -> int:
    """Estimates a log's distinct values from a sample, by Heaps' law. The power is the share seen only once."""
    if not (counts := Counter(cells)):
        return 0
    seen_once = sum(count == 1 for count in counts.values())
    return round(len(counts) * max(1, rows / len(cells)) ** (seen_once / len(counts)))
