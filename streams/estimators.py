"""River estimators. They make the predictions that a worker makes for the same rows."""

import io
import os
from collections.abc import Iterable, Mapping
from copy import deepcopy
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any, ClassVar, Self

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import NDArray
from pydantic import ValidationError
from river import base
from river.utils.dataframe import to_native_frame, to_native_series

from streams.base.errors import RiparianError, listed
from streams.base.limits import MAX_CLASSES, MAX_COVERAGE
from streams.base.output_file import replacing
from streams.events.predictions import PredictionBlock
from streams.events.public import Label
from streams.events.rows import RowBlock
from streams.model.estimator_model import EstimatorModel
from streams.model.label_objects import LabelObjects
from streams.model.model_file import load_model, read_model, write_model
from streams.model.saved_model import SavedModel
from streams.records.instances import checked_weight
from streams.records.python_rows import block_of, check_unicode, frame_of, plain
from streams.trees.settings import LearnerSettings, Task
from streams.values.flattening import SCALARS
from streams.values.labels import checked_label, label_table
from streams.values.numerals import columns_named

_ONE = 1.0  # The default weight needs no check.
_TYPES_OF_COLUMNS = {date, datetime, time, timedelta, Decimal}  # that Arrow and Polars have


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
        tie_threshold: float | None = None,
        seed: int | None = 0,
        categorical: list[str] | None = None,
        timestamps: list[str] | None = None,
        date_order: str | None = None,
        time_field: str | None = None,
        entities: list[str] | str | None = None,
        history_mb: int = 10_000,
        text: list[str] | str | None = None,
    ) -> None:
        self.preset = preset
        self.members = members
        self.max_leaves = max_leaves
        self.max_depth = max_depth
        self.memory_mb = memory_mb
        self.split_lag = split_lag
        self.grace_period = grace_period
        self.delta = delta
        self.tie_threshold = tie_threshold
        self.seed = seed
        self.categorical = categorical
        self.timestamps = timestamps
        self.date_order = date_order
        self.time_field = time_field
        self.entities = entities
        self.history_mb = history_mb
        self.text = text
        given = {name: value for name, value in vars(self).items() if value is not None}
        try:
            self._settings = LearnerSettings.model_validate(given | {"task": self._task})
        except ValidationError as error:
            problem = error.errors()[0]
            name = "preset" if problem["loc"][0] == "task" else problem["loc"][0]
            message = problem["msg"].removeprefix("Value error, ")
            raise RiparianError(f"{name} is not valid: {message}.") from None
        self._started: EstimatorModel | None = None
        self._objects = LabelObjects()

    def learn_one(self, x: Mapping[Any, Any], y: Any, w: float = _ONE) -> None:
        """Learn a row with weight `w`. A row whose label is None or NaN teaches nothing."""
        label, weight = self._label(y), w if w is _ONE else checked_weight(plain(w))
        self._model.learn_row(x, label, weight)
        if type(y) not in SCALARS:
            self._note_objects([label], [y])

    def learn_many(self, X: Any, y: Any, w: Any = 1.0) -> None:
        """Learn a data frame's rows in order. `w` is one weight, or one for each row."""
        block, labels = self._block_of(frame := frame_of(X)), _listed(y)
        weights = [w] * block.rows if w is None or np.isscalar(w) else _listed(w)
        if not block.rows == len(labels) == len(weights):
            raise RiparianError(
                f"There are {block.rows:,} rows, {len(labels):,} labels "
                f"and {len(weights):,} weights."
            )
        table, row_label = label_table(plain_labels := list(map(self._label, labels)))
        checked = np.array([checked_weight(plain(weight)) for weight in weights])
        if not SCALARS.issuperset(map(type, labels)):
            self._note_objects(plain_labels, labels)
        if block.rows:
            block = block._replace(labels=table, row_label=row_label, weights=checked)
            self._model.learn_block(block, list(map(str, frame.columns)))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a model file, which the `riparian` command and a worker can read too."""
        with replacing(Path(path), private=True) as output:
            write_model(self._saved(), output)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a model file."""
        saved = load_model(Path(path))
        if saved.settings.task != cls._task:
            raise RiparianError(f"{path} is a model for {saved.settings.task}, not {cls._task}.")
        parameters = saved.settings.model_dump(mode="json", include=set(cls()._get_params()))
        estimator = cls(**{name: value for name, value in parameters.items() if value != []})
        estimator._start(saved)
        estimator._objects.load(saved.arrays)
        return estimator

    def clone(
        self, new_params: dict[str, Any] | None = None, include_attributes: bool = False
    ) -> Self:
        """With `include_attributes` it has learned the same, and so cannot have new parameters."""
        twin = super().clone(new_params)
        if not include_attributes:
            return twin
        own, parameters = deepcopy(self), twin._get_params()
        before = super().clone()._settings
        changed = [name for name, value in twin._settings if value != getattr(before, name)]
        if changed and own._started and own._started.aggregator.vocabulary.column_names:
            raise RiparianError(
                f"A model that has learned cannot change {listed(changed)}. "
                "For a new model, clone it without include_attributes."
            )
        for name, value in vars(own).items():
            if name not in parameters and not (changed and name in ("_settings", "_started")):
                setattr(twin, name, value)
        return twin

    def __getstate__(self) -> dict[str, Any]:
        """River copies estimators, and wants them to pickle. The model goes as its file's bytes."""
        content = io.BytesIO()
        if self._started:
            write_model(self._started.saved(), content)
        return vars(self) | {"_started": content.getvalue()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"_objects": LabelObjects()} | state, _started=None)
        if state["_started"]:
            self._start(read_model(io.BytesIO(state["_started"]), "The estimator's model"))

    @property
    def _model(self) -> EstimatorModel:
        if self._started is None:
            self._started = EstimatorModel(self._settings)
        return self._started

    def _start(self, saved: SavedModel) -> None:
        self._settings, self._started = saved.settings, EstimatorModel(saved.settings, saved)

    def _saved(self) -> SavedModel:
        saved = self._model.saved()
        self._objects.keep_only(self._model.aggregator.vocabulary.class_names)
        return saved._replace(arrays=saved.arrays | self._objects.arrays())

    def _note_objects(self, labels: list[Label | None], given: list[Any]) -> None:
        if self._task == "regression":
            return
        if len(self._objects) > 2 * MAX_CLASSES:
            self._model.learn_held()
            self._objects.keep_only(self._model.aggregator.vocabulary.class_names)
        self._objects.note(labels, given)

    def _block_of(self, frame: nw.DataFrame[Any]) -> RowBlock:
        return block_of(frame, columns_named(self._settings.codes))

    def _label(self, value: Any) -> Label | None:
        if isinstance(value, str) and not value.isascii():
            check_unicode([value])
        return checked_label(plain(value), self._task == "regression")

    def _predict_frame(
        self, frame: nw.DataFrame[Any], coverage: float = 0.0
    ) -> list[PredictionBlock]:
        return self._model.predict_block(self._block_of(frame), coverage) if len(frame) else []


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
        numbers = (model := self._model).predict_row(x)
        labels = self._objects.of(model.aggregator.vocabulary.labels)
        if len(chances := dict(zip(labels, numbers))) < len(labels):  # noqa: B905  It is slower.
            chances = dict.fromkeys(labels, 0.0)
            for label, chance in zip(labels, numbers, strict=True):
                chances[label] += chance  # True and 1 are two classes, but one key.
        return chances

    def predict_proba_many(self, X: Any) -> Any:
        """A data frame like `X`, with a column for each class."""
        frame = frame_of(X)
        blocks, labels = self._predict_frame(frame), self._model.aggregator.vocabulary.labels
        table = np.vstack([np.zeros((0, max(1, len(labels)))), *(b.probabilities for b in blocks)])
        columns = self._objects.of(labels) if frame.implementation.is_pandas_like() else labels
        return to_native_frame(table[:, : len(labels)], like=frame, columns=columns)

    def predict_many(self, X: Any) -> Any:
        """A series like `X`'s. It holds None until a label has been learned."""
        frame = frame_of(X)
        blocks, labels = self._predict_frame(frame), self._model.aggregator.vocabulary.labels
        classes = [each for block in blocks for each in block.predicted.tolist()]
        if (objects := self._objects.of(labels)) is not labels:
            choices = np.fromiter([*objects, None], object)
            if (series := _series_of_objects(choices[classes], frame)) is not None:
                return series
        predicted = list(map([*labels, None].__getitem__, classes))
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
        return self._model.predict_row(x)[0]

    def predict_interval_one(
        self, x: Mapping[Any, Any], interval: float = 0.9
    ) -> tuple[float, float]:
        """The ends of a range that holds the label in that share of rows."""
        _, lower, upper = self._model.predict_row(x, _checked_coverage(interval))
        return lower, upper

    def predict_interval_many(self, X: Any, interval: float = 0.9) -> Any:
        """A data frame like `X`, with the columns `prediction`, `lower` and `upper`."""
        frame, parts = frame_of(X), [np.zeros((0, 3))]
        for block in self._predict_frame(frame, _checked_coverage(interval)):
            assert block.bounds is not None
            parts.append(np.hstack([block.probabilities, block.bounds]))
        columns = ["prediction", "lower", "upper"]
        return to_native_frame(np.vstack(parts), like=frame, columns=columns)

    def predict_many(self, X: Any) -> Any:
        """A series like `X`'s."""
        frame = frame_of(X)
        parts = [block.probabilities[:, 0] for block in self._predict_frame(frame)]
        estimates = np.concatenate([np.zeros(0), *parts])
        return to_native_series(estimates, name="prediction", like=frame)


def _checked_coverage(interval: float) -> float:
    if not 0 < interval <= MAX_COVERAGE:
        raise RiparianError(f"interval must be above 0 and at most {MAX_COVERAGE}.")
    return float(interval)


def _series_of_objects(objects: NDArray[Any], like: nw.DataFrame[Any]) -> Any:
    """None if that kind of series cannot hold them."""
    library = nw.get_native_namespace(like)
    # Left to themselves, both libraries take the members of a StrEnum for plain strings.
    has_strings = any(isinstance(each, str) for each in objects)
    if like.implementation.is_pandas_like():
        index = nw.maybe_get_index(like)
        return library.Series(objects, index, object if has_strings else None, "prediction")
    if len(types := set(map(type, objects))) == 1 and types <= _TYPES_OF_COLUMNS:
        return to_native_series(list(objects), name="prediction", like=like)
    if not like.implementation.is_polars():
        return None
    return library.Series("prediction", list(objects) if has_strings else objects, library.Object)


def _listed(values: Any) -> list[Any]:
    series = nw.from_native(values, allow_series=True, pass_through=True)
    if isinstance(series, nw.DataFrame) or not isinstance(values, Iterable) or np.isscalar(values):
        raise RiparianError(f"Expected a series or a list, not {type(values).__name__}.")
    return list(series.to_list() if isinstance(series, nw.Series) else values)
