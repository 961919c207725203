"""Ids that only the test log has, as in a Kaggle competition."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from ctr_features.logs.layout import ROW_ID
from ctr_features.model.model import Model
from ctr_features.model.schema import Column, fold_name
from ctr_features.recipe import Recipe

Spelling = Callable[[str], str | None]  # how a log spells a column's name, if it has that column


def without_absent_ids(recipe: Recipe, in_training_log: Spelling) -> tuple[Recipe, list[Column]]:
    """The recipe for the training log, and the ids that it leaves to the test log."""
    needed = {recipe.input.time, *recipe.cross_fitting.ids, *(name for use in recipe.uses for name in use.inputs)}
    absent = {name for name in recipe.input.ids if name not in needed and not in_training_log(name)}
    settings = replace(recipe.input, ids=[name for name in recipe.input.ids if name not in absent])
    columns = [column for column in recipe.columns if column.name not in absent]
    return replace(recipe, input=settings, columns=columns), [c for c in recipe.columns if c.name in absent]


def own_id(plan: Recipe | Model, in_test_log: Spelling) -> list[Column]:
    """Where the recipe names no ids, a test log's column `Id` is one."""
    name = None if plan.input.ids else in_test_log(ROW_ID)
    declared = [column for column in plan.columns if fold_name(column.name) == fold_name(ROW_ID)]
    return (declared or [Column(name)]) if name else []


def with_ids(plan: Recipe | Model, ids: Sequence[Column]) -> Recipe | Model:
    settings = replace(plan.input, ids=[*(column.name for column in ids), *plan.input.ids])
    return replace(plan, input=settings, columns=[*plan.columns, *(c for c in ids if c not in plan.columns)])
