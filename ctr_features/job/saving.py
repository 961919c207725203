"""A model's folder."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from ctr_features.job.storage import File, Storage, in_parallel, shown
from ctr_features.model.model import MODEL_FILE, Model, damaged, no_model
from ctr_features.model.tables import BOOSTER_FILE, part_name


class Saved(NamedTuple):
    model: Model
    folder: str


def stage_model(
    storage: Storage, model: Model, tables: Mapping[str, list[File]], booster: Mapping[str, Any] | None, scratch: str
) -> tuple[Model, dict[str, File]]:
    """Writes the rest of a model's files. Returns the model that lists them, and the files by their names in it."""
    files = {part_name(name, number): part for name, parts in tables.items() for number, part in enumerate(parts)}
    if booster:
        files[BOOSTER_FILE] = storage.write(f"{scratch}/{BOOSTER_FILE}", json.dumps(booster))
    checksums = dict(zip(files, in_parallel(storage.sha256, [file.path for file in files.values()]), strict=True))
    model = replace(model, files={name: file.size for name, file in files.items()}, checksums=checksums)
    return model, files | {MODEL_FILE: storage.write(f"{scratch}/{MODEL_FILE}", model.to_json())}


def load_model(storage: Storage, folder: str, is_whole: bool = True) -> Saved:
    """`folder` is the model's own, or the output that holds it. Unless `is_whole`, it is loaded `for_encoding`."""
    if storage.exists(f"{folder}/model/{MODEL_FILE}"):
        folder = f"{folder}/model"
    if not storage.exists(f"{folder}/{MODEL_FILE}"):
        raise no_model(shown(folder))
    folder = storage.qualified(folder)
    model = Model.from_json(storage.read(f"{folder}/{MODEL_FILE}"), shown(folder))
    model = model if is_whole else model.for_encoding()
    sizes = {file.path.removeprefix(f"{folder}/"): file.size for file in storage.files(folder)}
    try:
        model.check_files(sizes, lambda name: storage.sha256(f"{folder}/{name}"), shown(folder))
    except OSError as error:  # Hadoop may have checksums of its own
        raise damaged(shown(folder), "a file cannot be read") from error
    return Saved(model, folder)


def load_booster(storage: Storage, saved: Saved) -> dict[str, Any] | None:
    return json.loads(storage.read(f"{saved.folder}/{BOOSTER_FILE}")) if BOOSTER_FILE in saved.model.files else None
