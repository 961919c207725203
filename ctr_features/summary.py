"""The few lines that end a run."""

import shlex
from collections.abc import Mapping
from typing import Any

_MOST_WARNINGS = 5


def summary(manifest: Mapping[str, Any]) -> str:
    folder = manifest["output"]
    lines = [f"Done in {manifest['total_seconds']:.1f} s: {folder}"]
    for name, each in manifest["sets"].items():
        rate = f"{each['clicks'] / each['labelled']:.2%} clicks" if each["labelled"] else "unlabelled"
        lines.append(f"  {name:<7}{each['written']:,} rows, {rate}, in {each['path']}")
    for name, each in manifest["inputs"].items():
        if each["rejected"]:
            lines.append(f"  {each['rejected']:,} bad rows of {name} are in rejected/{name}.jsonl")
    widths = ", ".join(f"{name} {width:,}" for name, width in manifest["widths"].items())
    lines.append(f"  {manifest['fields']} fields; widths: {widths}; see report.html")
    if correction := manifest["prediction_correction"]:
        lines.append(f"  Negatives are downsampled: correct a prediction p to {correction}")
    lines += [f"  warning: {warning}" for warning in manifest["warnings"][:_MOST_WARNINGS]]
    if size := manifest["libffm_model_bytes"]:
        amount = f"{size / 1e9:.1f} GB" if size > 1e9 else f"{size / 1e6:.1f} MB"
        hint = "" if manifest["settings"]["indexing"] == "dense" else " (--set output.indexing=dense may shrink it)"
        lines.append(f"  libffm's model will take {amount} at k=4{hint}")
        if "train" in manifest["sets"]:
            lines += ["Next:", *(f"  {command}" for command in _ffm_commands(manifest))]
    return "\n".join(lines)


def _ffm_commands(manifest: Mapping[str, Any]) -> list[str]:
    """libffm reads one plain local file a set."""
    folder, commands, files = manifest["output"], [], {}
    read = {"none": "cat", "gzip": "gzip -dc", "bzip2": "bzip2 -dc"}[manifest["settings"]["compression"]]
    is_local = folder.startswith("/")
    for name in [name for name in ("train", "valid") if manifest["sets"].get(name, {}).get("labelled")]:
        path = manifest["sets"][name]["path"]
        files[name] = shlex.quote(f"{folder}/{path}")
        if path != f"{name}.ffm" or not is_local:
            parts = files[name] + ("/part-*" if path == name else "")
            commands.append(f"{read if is_local else 'hadoop fs -text'} {parts} > {name}.ffm")
            files[name] = f"{name}.ffm"
    validation = f"-p {files['valid']} --auto-stop " if "valid" in files else ""
    return [*commands, f"ffm-train -k 4 -l 0.00002 {validation}{files['train']} ffm.model"]
