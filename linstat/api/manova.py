"""statsmodels' MANOVA, on top of least squares for several responses."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import special

from linstat.exceptions import ArgumentError, DataError
from linstat.inference.hypotheses.anova import selecting
from linstat.inference.hypotheses.constraints import read_constraints
from linstat.inference.hypotheses.manova import (
    check_root,
    eigenvalues,
    multivariate_test,
    residual_root,
)
from linstat.inference.working import solution_of
from linstat.linalg.triangular import invert, triangle
from linstat.linalg.types import Matrix, Vector
from linstat.models.least_squares.model import OLS, WLS, ols
from linstat.models.least_squares.multivariate import MultivariateResults
from linstat.report.tables import Summary, Table
from linstat.results.base import sample_of
from linstat.results.wald import estimates_of

__all__ = ["MANOVA"]

_NAMES = {
    "wilks": "Wilks' lambda",
    "pillai": "Pillai's trace",
    "hotelling": "Hotelling-Lawley trace",
    "roy": "Roy's greatest root",
}


class MANOVA:
    """Tests of ``L B M = C`` in ``Y = X B + E``. New code should use ``ols`` and ``manova``."""

    def __init__(self, endog: Any, exog: Any, missing: str = "drop") -> None:
        self._fit = _several(OLS(endog, exog, missing))

    @classmethod
    def from_formula(cls, formula: str, data: Any, subset: Any = None) -> Self:
        """Make the model from a formula with several responses, such as ``"a + b ~ g"``."""
        model = object.__new__(cls)
        model._fit = _several(ols(formula, data, subset))
        return model

    def mv_test(
        self, hypotheses: Sequence[Any] | None = None, skip_intercept_test: bool = False
    ) -> "MultivariateTests":
        """Test each ``(name, L, M, C)``, of which M and C may be left out; by default each term."""
        fit, sample = self._fit, sample_of(self._fit.model)
        each, design = [estimates_of(fit[name]) for name in fit], sample.design
        if hypotheses is None:
            own = design.formula is not None
            hypotheses = [
                (t.name if own else f"x{t.start}", selecting(design, [t])) for t in design.terms
            ]
            if design.intercept and not skip_intercept_test:
                hypotheses.insert(0, ("Intercept", np.eye(1, len(design.names))))
        root, results = residual_root(sample, solution_of(each[0]).basis), {}
        for name, *given in hypotheses:
            left, right, constant = [*given, None, None][:3]
            left, right = _contrasts(left, design.index), _combinations(right, fit.responses)
            if not each[0].answerable(left).all():
                raise DataError(f"The data do not determine {name!r}: it has an aliased column.")
            gaps = np.column_stack([one.functions(left)[0] for one in each]) @ right
            gaps = invert(triangle(each[0].functions(left)[1].T)).T @ (
                gaps - (0 if constant is None else constant)
            )
            values = eigenvalues(check_root(triangle(root @ right), fit.df_resid), gaps)
            results[name] = {"stat": _table(values, right.shape[1], len(left), fit.df_resid)}
        return MultivariateTests(results)


class MultivariateTests:
    """The four tests of each hypothesis, in ``results[name]["stat"]``."""

    def __init__(self, results: dict[str, dict[str, pd.DataFrame]]) -> None:
        self.results = results

    @property
    def summary_frame(self) -> pd.DataFrame:
        """All the tests in one frame."""
        tables = {name: each["stat"] for name, each in self.results.items()}
        return pd.concat(tables, names=["Effect", "Statistic"])

    def summary(self) -> Summary:
        """Return a printed table for each hypothesis."""
        tables = [Table(each["stat"], name) for name, each in self.results.items()]
        return Summary("Multivariate linear model", tables)

    def __getitem__(self, name: str) -> dict[str, pd.DataFrame]:
        return self.results[name]

    def __repr__(self) -> str:
        return self.summary().as_text()


def _contrasts(given: Any, names: pd.Index) -> Matrix:
    contrasts, nulls = read_constraints(given, names)
    if nulls.any():
        raise ArgumentError("L and M cannot hold a constant. Give it as C, in (name, L, M, C).")
    return contrasts


def _combinations(given: Any, responses: list[str]) -> Matrix:
    """Return M. As text it names a combination in each entry, and as numbers in each column."""
    if given is None:
        return np.eye(len(responses))
    if np.asarray(given).dtype.kind == "U":
        return _contrasts(given, pd.Index(responses)).T
    return np.asarray(given, dtype=float)


def _several(model: OLS | WLS) -> MultivariateResults:
    if not isinstance(fit := model.fit(), MultivariateResults):
        raise DataError("MANOVA needs several responses, as in 'a + b ~ g'. For one, use anova_lm.")
    return fit


def _table(values: Vector, p: int, q: int, df: float) -> pd.DataFrame:
    lines = {test: multivariate_test(test, values, p, q, df) for test in _NAMES}
    if (n := (df - p - 1) / 2) > 1 and min(p, q) > 1:
        # McKeon's (1974) approximation, which statsmodels takes from SAS.
        second = 4 + (p * q + 2) / ((p + 2 * n) * (q + 2 * n) / (2 * (2 * n + 1) * (n - 1)) - 1)
        f = second / (p * q) * values.sum() * 2 * n / (second - 2)
        lines["hotelling"] = [values.sum(), f, p * q, second, special.fdtrc(p * q, second, f)]
    table = pd.DataFrame(
        list(lines.values()),
        list(_NAMES.values()),
        ["Value", "F Value", "Num DF", "Den DF", "Pr > F"],
    )
    return table[["Value", "Num DF", "Den DF", "F Value", "Pr > F"]]
