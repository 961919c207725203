"""The few lines that end a run."""

import shlex
from collections.abc import Mapping
from typing import Any

_MOST_WARNINGS, _MOST_FIELDS = 5, 8
_READERS = {"none": "cat", "gzip": "gzip -dc", "bzip2": "bzip2 -dc"}
_FIRST_JSON_VALUE = r"""sed -E 's/^[{]"[^"]*":"?([^",}]*).*/\1/'"""


def summary(manifest: Mapping[str, Any]) -> str:
    lines = [f"Done in {manifest['total_seconds']:.1f} s: {manifest['output']}"]
    for name, each in manifest["sets"].items():
        rate = f"{each['clicks'] / each['labelled']:.2%} clicks" if each["labelled"] else "unlabelled"
        lines.append(f"  {name:<7}{each['written']:,} rows, {rate}, in {each['path']}")
    for name, each in manifest["inputs"].items():
        if each["rejected"]:
            lines.append(f"  {each['rejected']:,} bad rows of {name} are in rejected/{name}.jsonl")
    widths = ", ".join(f"{name} {width:,}" for name, width in manifest["widths"].items())
    lines.append(f"  {manifest['fields']} fields; widths: {widths}; see report.html")
    if "parent" in manifest:
        grown = {
            name: sizes["new"] - sizes["old"]
            for name, sizes in manifest["sizes"].items()
            if sizes["new"] > sizes["old"]
        }
        added = ", ".join(f"{name} {count:,}" for name, count in list(grown.items())[:_MOST_FIELDS])
        more = ", ..." if len(grown) > _MOST_FIELDS else ""
        lines.append(
            f"  Update {manifest['updates']}, of {manifest['parent']['path']}; new indices: {added or 'none'}{more}"
        )
    is_for_training = "train" in manifest["sets"]
    if is_for_training and (correction := manifest["prediction_correction"]):
        lines.append(f"  Training negatives are downsampled: correct a prediction p to {correction}")
    if drift := manifest["largest_drift"]:
        lines.append(
            f"  Largest drift from training: {drift['field']} in {drift['set']}, PSI {drift['psi']:.2f}; see stats.json"
        )
    lines += [f"  warning: {warning}" for warning in manifest["warnings"][:_MOST_WARNINGS]]
    if len(manifest["warnings"]) > _MOST_WARNINGS:
        lines.append(f"  The report has all {len(manifest['warnings'])} warnings")
    if is_for_training and (size := manifest["libffm_model_bytes"]):
        hint = "" if manifest["settings"]["indexing"] == "dense" else " (--set output.indexing=dense may shrink it)"
        lines.append(f"  ffm-train needs {_amount(2 * size)} of memory, twice its {_amount(size)} model at k=4{hint}")
        lines += ["Next:", *(f"  {command}" for command in _FfmCommands(manifest).all())]
    return "\n".join(lines)


def _amount(size: int) -> str:
    return f"{size / 1e9:.1f} GB" if size > 1e9 else f"{max(size / 1e6, 0.1):.1f} MB"


class _FfmCommands:
    """From the output to a trained model and, with a test set, to a Kaggle submission."""

    def __init__(self, manifest: Mapping[str, Any]) -> None:
        self.manifest, self.sets = manifest, manifest["sets"]
        self.is_local = manifest["output"].startswith("/")
        self.commands: list[str] = []

    def all(self) -> list[str]:
        train = self._plain_file("train")
        validation = (
            f"-p {self._plain_file('valid')} --auto-stop " if self.sets.get("valid", {}).get("labelled") else ""
        )
        self.commands.append(f"ffm-train -k 4 -l 0.00002 {validation}{train} ffm.model")
        if "test" in self.sets:
            self.commands.append(f"ffm-predict {self._plain_file('test')} ffm.model predictions.txt")
            self._submit(self.sets["test"])
        return self.commands

    def _submit(self, test: Mapping[str, Any]) -> None:
        predictions, label = "predictions.txt", self.manifest["label"]
        if (rate := self.manifest["negative_rate"]) < 1:
            self.commands.append(f"awk '{{print $1 / ($1 + (1 - $1) / {rate})}}' {predictions} > corrected.txt")
            predictions = "corrected.txt"
        if "ids" in test:
            name, ids, remark = test["ids"][0], f"{self._reading(test['ids_path'])} | {_FIRST_JSON_VALUE}", ""
        else:
            name, ids = "Id", f"seq -f %.0f 0 {test['written'] - 1}"
            remark = "  # the test log has no ids, so its rows are numbered from 0"
        header = shlex.quote(f"{name},{'Predicted' if label.lower() == 'label' else label}")
        self.commands.append(f"(echo {header}; {ids} | paste -d, - {predictions}) > submission.csv{remark}")

    def _plain_file(self, name: str) -> str:
        """The set as one plain local file, which libffm needs. Adds a command to make one if need be."""
        if self.is_local and self.sets[name]["path"] == f"{name}.ffm":
            return shlex.quote(f"{self.manifest['output']}/{name}.ffm")
        self.commands.append(f"{self._reading(self.sets[name]['path'])} > {name}.ffm")
        return f"{name}.ffm"

    def _reading(self, path: str) -> str:
        reader = _READERS[self.manifest["settings"]["compression"]] if self.is_local else "hadoop fs -text"
        is_folder = path.removesuffix(".ids") in self.sets
        return f"{reader} {shlex.quote(self.manifest['output'] + '/' + path)}{'/part-*' if is_folder else ''}"
