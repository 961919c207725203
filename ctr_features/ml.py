"""A Spark ML Estimator and Model. They work on the caller's session, and change none of its settings."""

from collections.abc import Mapping
from typing import Any

from pyspark.ml import Estimator, Model
from pyspark.ml.param import Param, Params, TypeConverters
from pyspark.ml.util import (
    DefaultParamsReadable,
    DefaultParamsReader,
    DefaultParamsWritable,
    DefaultParamsWriter,
    MLReadable,
    MLReader,
    MLWritable,
    MLWriter,
)
from pyspark.sql import DataFrame, SparkSession

from ctr_features.errors import FeatureError
from ctr_features.job import commit, saving
from ctr_features.model.model import Model as FittedModel
from ctr_features.model.model import unsafe_click_rates
from ctr_features.recipe import given_recipe, with_settings
from ctr_features.spark import data_frames
from ctr_features.spark.sql.steps import TableFrames
from ctr_features.spark.storage import HadoopStorage
from ctr_features.spark.tables import open_tables, write_tables

__all__ = ["FeatureEstimator", "FeatureModel"]


def _param(name: str, meaning: str, converter: Any) -> Param:
    return Param(Params._dummy(), name, meaning, converter)


class _OutputParams(Params):
    format = _param(
        "format",
        "parquet (a vector column a group), indices, libffm, libsvm or paddle. Unset: vectors, and the recipe's format",
        TypeConverters.toString,
    )

    def _chosen_format(self) -> str | None:
        return self.getOrDefault("format") if self.isSet("format") else None

    def _format_setting(self) -> list[str]:
        return [f"output.format={chosen}"] if (chosen := self._chosen_format()) else []


class FeatureEstimator(Estimator["FeatureModel"], _OutputParams, DefaultParamsReadable, DefaultParamsWritable):
    """Fits a recipe on a DataFrame."""

    recipe = _param("recipe", "a built-in recipe's name, a TOML file, or TOML text", TypeConverters.toString)
    settings = _param("settings", "changes to the recipe, each as --set takes it", TypeConverters.toListString)

    def __init__(self, recipe: str | None = None, settings: list[str] | None = None, format: str | None = None) -> None:
        super().__init__()
        self._set(recipe=recipe, settings=settings or [], **({"format": format} if format else {}))

    def _fit(self, dataset: DataFrame) -> "FeatureModel":
        source = self.getOrDefault("recipe")
        if source is None:
            raise FeatureError('Give a recipe, as in FeatureEstimator("criteo_ffm").')
        overrides = [*self.getOrDefault("settings"), *self._format_setting()]
        recipe = given_recipe(source, overrides, HadoopStorage(dataset.sparkSession).read)
        return FeatureModel(*data_frames.fit(dataset, recipe))


class FeatureModel(Model, _OutputParams, MLReadable["FeatureModel"], MLWritable):
    """Adds the encoded columns to a DataFrame. A saved one also opens with `ctr_features.load` and `--model`."""

    asNewRows = _param("asNewRows", "the model was fitted on none of the rows", TypeConverters.toBoolean)

    def __init__(self, fitted: FittedModel, tables: TableFrames, booster: Mapping[str, Any] | None) -> None:
        super().__init__()
        self._setDefault(asNewRows=False)
        self.fitted, self._tables, self._booster = fitted, tables, booster

    def setFormat(self, value: str) -> "FeatureModel":
        return self._set(format=value)

    def setAsNewRows(self, value: bool) -> "FeatureModel":
        return self._set(asNewRows=value)

    def _transform(self, dataset: DataFrame) -> DataFrame:
        if self.fitted.needs_new_rows and not self.getOrDefault("asNewRows"):
            raise unsafe_click_rates("call setAsNewRows(True)")
        # Spark ML's learners need vectors, whatever format the recipe names.
        recipe_format = self.fitted.recipe.get("output", {}).get("format", "parquet")
        formats = [chosen] if (chosen := self._chosen_format()) else list(dict.fromkeys(["parquet", recipe_format]))
        for name in formats:
            with_settings(self.fitted, [f"output.format={name}"])  # refuses a format that cannot hold the fields
        return data_frames.transform(dataset, self.fitted, self._tables, formats, self.getOrDefault("asNewRows"))

    def write(self) -> MLWriter:
        return _Writer(self)

    @classmethod
    def read(cls) -> MLReader["FeatureModel"]:
        return _Reader()


class _Writer(MLWriter):
    def __init__(self, model: FeatureModel) -> None:
        super().__init__()
        self.model = model

    def save(self, path: str) -> None:
        if self.shouldOverwrite:  # the tables may be read from the very folder that is about to go
            self.model._tables = data_frames.frozen(self.model._tables)
        super().save(path)

    def saveImpl(self, path: str) -> None:
        model = self.model
        DefaultParamsWriter.saveMetadata(model, path, self.sc)
        fitted = with_settings(model.fitted, model._format_setting())
        storage, scratch = HadoopStorage(self.sparkSession), f"{path}/{commit.WORK}"
        _, files = saving.stage_model(storage, fitted, write_tables(model._tables, scratch), model._booster, scratch)
        commit.move_files(storage, f"{path}/model", files)
        storage.delete(scratch)


class _Reader(MLReader[FeatureModel]):
    def load(self, path: str) -> FeatureModel:
        spark: SparkSession = self.sparkSession
        storage = HadoopStorage(spark)
        saved = saving.load_model(storage, str(path))
        model = FeatureModel(saved.model, open_tables(spark, *saved), saving.load_booster(storage, saved))
        if storage.exists(f"{path}/metadata"):  # a command-line run writes none
            metadata = DefaultParamsReader.loadMetadata(str(path), self.sc)
            model._resetUid(metadata["uid"])
            DefaultParamsReader.getAndSetParams(model, metadata)
        return model
