"""River estimators. They make the predictions that a worker makes for the same rows."""

import io
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, ClassVar, Self

import narwhals.stable.v2 as nw
import numpy as np
from pydantic import ValidationError
from river import base
from river.utils.dataframe import to_native_frame, to_native_series

from streams.errors import RiparianError
from streams.events.predictions import PredictionBlock
from streams.events.public import Label
from streams.local_model import LocalModel
from streams.output_file import replacing
from streams.sources.instances import checked_weight
from streams.sources.labels import checked_label, label_table
from streams.sources.python_rows import block_of, check_unicode, features_of, frame_of, plain
from streams.trees.aggregator import SavedModel
from streams.trees.model_file import load_model, read_model, write_model
from streams.trees.settings import LearnerSettings, Task


class _BoostedVHT(base.Estimator):
    _task: ClassVar[Task]

    def __init__(
        self,
        *,
        preset: str = "stacked",
        members: int = 10,
        max_leaves: int = 1_024,
        max_depth: int | None = None,
        memory_mb: int = 512,
        split_lag: int | None = None,
        grace_period: int | None = None,
        delta: float | None = None,
        seed: int | None = 0,
        categorical: list[str] | None = None,
        timestamps: list[str] | None = None,
        date_order: str | None = None,
    ) -> None:
        self.preset = preset
        self.members = members
        self.max_leaves = max_leaves
        self.max_depth = max_depth
        self.memory_mb = memory_mb
        self.split_lag = split_lag
        self.grace_period = grace_period
        self.delta = delta
        self.seed = seed
        self.categorical = categorical
        self.timestamps = timestamps
        self.date_order = date_order
        given = {name: value for name, value in vars(self).items() if value is not None}
        try:
            self._settings = LearnerSettings.model_validate(given | {"task": self._task})
        except ValidationError as error:
            problem = error.errors()[0]
            name = "preset" if problem["loc"][0] == "task" else problem["loc"][0]
            message = problem["msg"].removeprefix("Value error, ")
            raise RiparianError(f"{name} is not valid: {message}.") from None
        self._started: LocalModel | None = None

    def learn_one(self, x: Mapping[Any, Any], y: Any, w: float = 1.0) -> None:
        """Learn a row with weight `w`. A row whose label is None or NaN teaches nothing."""
        self._model.learn_row(features_of(x), self._label(y), checked_weight(plain(w)))

    def learn_many(self, X: Any, y: Any, w: Any = 1.0) -> None:
        """Learn a data frame's rows in order. `w` is one weight, or one for each row."""
        block, labels = block_of(frame_of(X)), _listed(y)
        weights = [w] * block.rows if w is None or np.isscalar(w) else _listed(w)
        if not block.rows == len(labels) == len(weights):
            raise RiparianError(
                f"There are {block.rows:,} rows, {len(labels):,} labels "
                f"and {len(weights):,} weights."
            )
        table, row_label = label_table(list(map(self._label, labels)))
        checked = np.array([checked_weight(plain(weight)) for weight in weights])
        if block.rows:
            self._model.learn_block(
                block._replace(labels=table, row_label=row_label, weights=checked)
            )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a model file, which the `riparian` command and a worker can read too."""
        with replacing(Path(path)) as output:
            write_model(self._model.snapshot(), output)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a model file."""
        saved = load_model(Path(path))
        if saved.settings.task != cls._task:
            raise RiparianError(f"{path} is a model for {saved.settings.task}, not {cls._task}.")
        parameters = saved.settings.model_dump(mode="json", include=set(cls()._get_params()))
        estimator = cls(**{name: value for name, value in parameters.items() if value != []})
        estimator._start(saved)
        return estimator

    def __getstate__(self) -> dict[str, Any]:
        """River copies estimators, and wants them to pickle. The model goes as its file's bytes."""
        content = io.BytesIO()
        if self._started:
            write_model(self._started.snapshot(), content)
        return vars(self) | {"_started": content.getvalue()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _started=None)
        if state["_started"]:
            self._start(read_model(io.BytesIO(state["_started"]), "The estimator's model"))

    @property
    def _model(self) -> LocalModel:
        self._started = self._started or LocalModel(self._settings)
        return self._started

    def _start(self, saved: SavedModel) -> None:
        self._settings, self._started = saved.settings, LocalModel(saved.settings, saved)

    def _label(self, value: Any) -> Label | None:
        check_unicode([value])
        return checked_label(plain(value), must_be_number=self._task == "regression")

    def _predict_frame(self, frame: nw.DataFrame[Any]) -> list[PredictionBlock]:
        return self._model.predict_block(block_of(frame)) if len(frame) else []


class BoostedVHTClassifier(_BoostedVHT, base.MiniBatchClassifier):
    """Boosted Vertical Hoeffding Trees for any number of classes.

    Features may be numbers, texts or missing, and need no scaling or encoding. The parameters are
    the learner's settings, and None stands for the preset's default.

    >>> model = BoostedVHTClassifier()
    >>> for row in range(200):
    ...     model.learn_one({"amount": row % 20, "country": "SE"}, row % 20 > 15)
    >>> model.predict_one({"amount": 19, "country": "SE"})
    True
    """

    _task = "classification"

    @property
    def _multiclass(self) -> bool:
        return True

    def predict_proba_one(self, x: Mapping[Any, Any], **kwargs: Any) -> dict[Any, float]:
        """Empty until a label has been learned."""
        block = self._model.predict_row(features_of(x))
        chances = dict.fromkeys(block.labels, 0.0)
        for label, chance in zip(block.labels, block.probabilities[0].tolist(), strict=False):
            chances[label] += chance  # True and 1 are two classes, but one key.
        return chances

    def predict_proba_many(self, X: Any) -> Any:
        """A data frame like `X`, with a column for each class."""
        frame = frame_of(X)
        blocks, labels = self._predict_frame(frame), self._model.aggregator.vocabulary.labels
        table = np.vstack([np.zeros((0, max(1, len(labels)))), *(b.probabilities for b in blocks)])
        return to_native_frame(table[:, : len(labels)], like=frame, columns=labels)

    def predict_many(self, X: Any) -> Any:
        """A series like `X`'s. It holds None until a label has been learned."""
        frame = frame_of(X)
        blocks, labels = self._predict_frame(frame), self._model.aggregator.vocabulary.labels
        choices = [*labels, None]
        predicted = [choices[each] for block in blocks for each in block.predicted.tolist()]
        return to_native_series(predicted, name="prediction", like=frame)


class BoostedVHTRegressor(_BoostedVHT, base.MiniBatchRegressor):
    """Boosted Vertical Hoeffding Trees for a numeric target, of any scale.

    It takes the features and parameters that `BoostedVHTClassifier` takes. Like river's own
    regressors, it predicts 0 until a label has been learned.

    >>> model = BoostedVHTRegressor()
    >>> for row in range(2_000):
    ...     model.learn_one({"hour": row % 24}, 100.0 if row % 24 in (8, 17) else 10.0)
    >>> round(model.predict_one({"hour": 17}), -1)
    100.0
    """

    _task = "regression"

    def predict_one(self, x: Mapping[Any, Any]) -> float:
        block = self._model.predict_row(features_of(x))
        return float(block.probabilities[0, 0])

    def predict_many(self, X: Any) -> Any:
        """A series like `X`'s."""
        frame = frame_of(X)
        parts = [block.probabilities[:, 0] for block in self._predict_frame(frame)]
        estimates = np.concatenate([np.zeros(0), *parts])
        return to_native_series(estimates, name="prediction", like=frame)


def _listed(values: Any) -> list[Any]:
    series = nw.from_native(values, allow_series=True, pass_through=True)
    if isinstance(series, nw.DataFrame) or not isinstance(values, Iterable) or np.isscalar(values):
        raise RiparianError(f"Expected a series or a list, not {type(values).__name__}.")
    return list(series.to_list() if isinstance(series, nw.Series) else values)
