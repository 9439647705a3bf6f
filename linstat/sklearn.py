"""scikit-learn estimators that wrap any linstat model. They need the extra ``sklearn``."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn import base
from sklearn.utils import multiclass, validation

import linstat
from linstat.arguments import check_choice
from linstat.data.formula.lexing import quoted
from linstat.data.frames import Columns, align, as_frame, is_labelled, uncovered_error
from linstat.exceptions import ArgumentError, DataError
from linstat.linalg.types import Indices, Matrix, Vector

__all__ = ["Classifier", "Regressor", "Transformer"]

_TAKE_GAPS = ("ppca", "epca", "gpca")
# Their own weights give other estimates than repeated rows do.
_PRECISIONS = ("rlm", "gls", "bayes")
_TAKE_CLASSES = ("mnlogit", "ordinal")
_TAKE_RESPONSES = ("ols", "wls", "ridge", "pcr", "pls")
_NEED_A_RESPONSE = ("pcr", "pls", "continuum")
_NEVER_NEGATIVE = ("poisson", "quasipoisson", "negativebinomial", "gamma", "inversegaussian")

_PARAMETERS = """

    Parameters
    ----------
    model : str or function
        A lower-case function of linstat, or its name.
    formula : str, optional
        The formula over the columns of X, which may then hold text and NaN. A left side only names
        the response. By default every column enters as a number; an array's are x0, x1 and so on.
    model_options, fit_options : dict, optional
        Arguments for the model and for its ``fit``. A grid search may set their entries, as in
        ``{"fit_options__alpha": [0.1, 1]}``.

    Attributes
    ----------
    results_
        What the model's ``fit`` returned.
"""


class _Adapter(base.BaseEstimator):  # type: ignore[misc]
    def __init__(
        self,
        model: str | Callable[..., Any] = "ols",
        formula: str | None = None,
        model_options: Mapping[str, Any] | None = None,
        fit_options: Mapping[str, Any] | None = None,
    ) -> None:
        self.model = model
        self.formula = formula
        self.model_options = model_options
        self.fit_options = fit_options

    def set_params(self, **params: Any) -> Self:
        """Set arguments of the constructor, or single entries of its two dicts."""
        entries = [key for key in params if key.startswith(("model_options__", "fit_options__"))]
        super().set_params(**{key: value for key, value in params.items() if key not in entries})
        for key in entries:
            options, name = key.split("__", 1)
            setattr(self, options, {**(getattr(self, options) or {}), name: params[key]})
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self._takes_gaps
        tags.input_tags.string = tags.input_tags.categorical = self.formula is not None
        return tags

    @property
    def _name(self) -> object:
        return getattr(self.model, "__name__", self.model)

    @property
    def _takes_gaps(self) -> bool:
        return self.formula is not None or self._name in _TAKE_GAPS

    @property
    def _function(self) -> Any:
        if not isinstance(self.model, str):
            return self.model
        return getattr(
            linstat,
            check_choice("model", self.model, [name for name in linstat.__all__ if name.islower()]),
        )

    def _frame(self, X: Any, *, reset: bool = False) -> pd.DataFrame:
        if not reset:
            validation.check_is_fitted(self)
        if self.formula is not None and is_labelled(X):
            validation.validate_data(self, X, reset=reset, skip_check_array=True)
            return as_frame(X)
        checks = {"ensure_min_samples": 1 + reset, "ensure_all_finite": not self._takes_gaps}
        values = validation.validate_data(self, X, reset=reset, dtype=np.float64, **checks)
        names = getattr(self, "feature_names_in_", [f"x{at}" for at in range(values.shape[1])])
        return pd.DataFrame(values, X.index if isinstance(X, pd.DataFrame) else None, list(names))

    def _fit(self, frame: pd.DataFrame, y: Any, sample_weight: Any = None, usual: Any = ()) -> Self:
        function, options = self._function, dict(usual, **self.model_options or {})
        validation.check_consistent_length(frame, y, sample_weight)
        left, _, right = self._sides
        if sample_weight is not None:
            weights = validation.check_array(sample_weight, ensure_2d=False, dtype=np.float64)
            function = linstat.wls if function is linstat.ols else function
            if (
                "weights" in inspect.signature(function).parameters
                and self._name not in _PRECISIONS
            ):
                key = "weights" if options.get("var_weights") is None else "var_weights"
                own = options.get(key)
                options[key] = weights if own is None else weights * _values(own, frame, key)
                if isinstance(own, str) and own not in right:
                    frame = frame.drop(columns=own)  # A dot does not stand for the weights.
            else:
                rows = _repeated(weights, self._name)
                frame, y = frame.iloc[rows], y[rows]
        if y is not None:
            columns = np.reshape(y, (len(frame), -1)).T
            name = left.strip() if left.strip().isidentifier() else "y"
            if left.strip() not in ("", name):
                raise ArgumentError("The left side may only name y. Transform y itself.")
            # A column that the left side names is the response, and no predictor for a dot.
            frame = frame.drop(columns=left.strip(), errors="ignore")
            while any(str(each).startswith(name) for each in frame.columns):
                name = f"_{name}"
            named = {name + str(at + 1) * (len(columns) > 1): c for at, c in enumerate(columns)}
            frame = pd.concat([frame, pd.DataFrame(named, frame.index)], axis=1)
            left = " + ".join(map(quoted, named))
        self.results_ = function(f"{left} ~ {right}", frame, **options).fit(
            **self.fit_options or {}
        )
        return self

    @property
    def _sides(self) -> tuple[str, str, str]:
        formula = self.formula or "."
        # The first ~ may be that of instruments, in a formula that has no left side.
        left, tilde, right = formula.partition("~")
        return (left, tilde, right) if tilde and not {"[", "|"} & set(left) else ("", "", formula)


def _values(weights: Any, frame: pd.DataFrame, what: str) -> Vector:
    """Return a model's own weights for each row of `frame`."""
    if isinstance(weights, str):
        weights = Columns(frame)[weights]
    elif np.isscalar(weights):
        weights = np.full(len(frame), weights)
    values, uncovered = align(weights, frame.index, None, what, by_label=True)
    if uncovered is not None and uncovered.any():
        raise uncovered_error(what, frame.index[uncovered])
    return np.asarray(values, dtype=np.float64)


def _repeated(weights: Vector, model: object) -> Indices:
    """Return each row as often as its weight, which is what scikit-learn means by a whole one."""
    if (weights < 0).any() or (weights % 1).any():
        raise ArgumentError(
            f"For {model}, sample_weight must hold whole numbers, since it repeats rows."
        )
    return np.repeat(np.arange(len(weights)), weights.astype(np.intp))


class Regressor(base.RegressorMixin, _Adapter):  # type: ignore[misc]
    """Any regression, for pipelines and searches."""

    __doc__ += (
        _PARAMETERS
        + """
    Examples
    --------
    >>> from linstat import datasets
    >>> from linstat.sklearn import Regressor
    >>> firms = datasets.load("grunfeld")
    >>> regressor = Regressor("ridge", "value + firm", fit_options={"alpha": 0.01})
    >>> round(regressor.fit(firms, firms["invest"]).score(firms, firms["invest"]), 2)
    0.85
    """
    )

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model. With `sample_weight`, "ols" is ``wls``.

        It multiplies any weights of the model. For a model that takes none, it must hold whole
        numbers, which repeat rows.
        """
        frame = self._frame(X, reset=True)
        if y is None:
            raise DataError("A regressor requires y to be passed, but the target y is None.")
        y = validation.check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")
        self._shape = y.shape[1:]
        return self._fit(frame, y, sample_weight)

    def predict(self, X: Any) -> Matrix:
        """Return the prediction for each row."""
        frame = self._frame(X)
        values = np.array(self.results_.predict(frame))
        # A list of quantiles gives several columns for one response.
        return values.reshape(-1, 1) if self._shape == (1,) and values.ndim == 1 else values

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        family = (self.model_options or {}).get("family")
        name = family if isinstance(family, str) else type(family).__name__
        kind = str(self._name if family is None else name).lower().replace("_", "")
        tags.target_tags.multi_output = self._name in _TAKE_RESPONSES and family is None
        tags.target_tags.positive_only = kind in _NEVER_NEGATIVE
        return tags


class Classifier(base.ClassifierMixin, _Adapter):  # type: ignore[misc]
    """Any model of a response with classes, for pipelines and searches."""

    __doc__ += _PARAMETERS

    def __init__(
        self,
        model: str | Callable[..., Any] = "logit",
        formula: str | None = None,
        model_options: Mapping[str, Any] | None = None,
        fit_options: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(model, formula, model_options, fit_options)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the chance of each class. Any ``family`` is "binomial".

        Only "mnlogit" and "ordinal" take more than two classes. Their order is that of numbers, or
        of an ordered Categorical.
        """
        declared = getattr(y, "dtype", None)
        frame, y = self._frame(X, reset=True), validation.column_or_1d(y, warn=True)
        multiclass.check_classification_targets(y)
        self.classes_, outcomes = np.unique(y, return_inverse=True)
        if self._name == "ordinal" and getattr(declared, "ordered", False):
            assert isinstance(declared, pd.CategoricalDtype)
            self._order = np.argsort(
                np.argsort(declared.categories.get_indexer(pd.Index(self.classes_)))
            )
        elif (
            self._name == "ordinal" and len(self.classes_) > 2 and isinstance(self.classes_[0], str)
        ):
            raise DataError(
                "The classes have no order. Give y as numbers, or as an ordered Categorical."
            )
        else:
            self._order = np.arange(len(self.classes_))
        if self._name in _TAKE_CLASSES and len(self.classes_) > 1:
            return self._fit(frame, self._order[outcomes], sample_weight)
        if len(self.classes_) != 2:
            raise DataError(
                f"Only binary classification is supported, and y has {len(self.classes_)} "
                "class(es). For more, use the model 'mnlogit' or 'ordinal'."
            )
        has_family = "family" in inspect.signature(self._function).parameters
        if not has_family and self._function not in (linstat.logit, linstat.probit):
            raise ArgumentError("A classifier needs logit, probit, or a model that takes family=.")
        return self._fit(
            frame, outcomes, sample_weight, {"family": "binomial"} if has_family else {}
        )

    def predict_proba(self, X: Any) -> Matrix:
        """Return the chance of each class."""
        frame = self._frame(X)
        chances = np.asarray(self.results_.predict(frame))
        if chances.ndim == 1:
            return np.column_stack([1 - chances, chances])
        # A class whose rows all have no weight has no chance.
        every = np.zeros((len(chances), len(self.classes_)))
        every[:, self.results_.levels] = chances
        return every[:, self._order]

    def predict(self, X: Any) -> Any:
        """Return the likelier class."""
        chances = self.predict_proba(X)
        if np.isnan(chances).any():
            raise DataError("Some rows lack a predictor, so they have no class. Impute them first.")
        return self.classes_[chances.argmax(axis=1)]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = self._name in _TAKE_CLASSES
        return tags


class Transformer(base.TransformerMixin, _Adapter):  # type: ignore[misc]
    """The scores of any model with components, for pipelines and searches."""

    __doc__ += _PARAMETERS

    def __init__(
        self,
        model: str | Callable[..., Any] = "pca",
        formula: str | None = None,
        model_options: Mapping[str, Any] | None = None,
        fit_options: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(model, formula, model_options, fit_options)

    def fit(self, X: Any, y: Any = None) -> Self:
        """Find the components. `y` is used only by pcr, pls and continuum."""
        is_supervised = "formula" in inspect.signature(self._function).parameters
        if is_supervised and y is None:
            raise DataError(f"{self._name} requires y to be passed, but the target y is None.")
        return self._fit(self._frame(X, reset=True), y if is_supervised else None)

    def transform(self, X: Any) -> Matrix:
        """Return the scores of each row."""
        frame = self._frame(X)
        return np.array(self.results_.transform(frame))

    def get_feature_names_out(self, input_features: Any = None) -> Any:
        """Return the names of the components. `input_features` must be those of the fit."""
        validation.check_is_fitted(self)
        if input_features is not None:
            if not np.array_equal(
                getattr(self, "feature_names_in_", input_features), input_features
            ):
                raise ArgumentError("input_features is not equal to feature_names_in_.")
            if len(input_features) != self.n_features_in_:
                raise ArgumentError(
                    "input_features should have length equal to the number of features, "
                    f"{self.n_features_in_}, not {len(input_features)}."
                )
        return np.array(list(map(str, self.results_.loadings.columns)), dtype=object)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = self._name in _NEED_A_RESPONSE
        return tags
