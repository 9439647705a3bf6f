"""Calls into solvers that report failure by a status, which must never pass for an answer."""

from collections.abc import Callable
from typing import Any

import numpy as np

from linstat.exceptions import LimitError
from linstat.linalg.types import Vector


def checked(result: tuple[Any, ...]) -> Any:
    """Return the first result of a LAPACK routine, unless the last says that it failed."""
    if result[-1]:
        raise np.linalg.LinAlgError(f"A LAPACK routine failed with status {result[-1]}.")
    return result[0]


def linear_programme(purpose: str, costs: Vector, limits: Any, bounds: Any) -> Vector:
    """Minimise ``costs @ x`` with ``limits @ x <= 0``. An optimum must be known to exist."""
    from scipy import optimize

    zeros = np.zeros(limits.shape[0])
    for method, presolve in (("highs", True), ("highs-ds", False), ("highs-ipm", False)):
        settings: Any = {"bounds": bounds, "method": method, "options": {"presolve": presolve}}
        if (answer := optimize.linprog(costs, limits, zeros, **settings)).status == 0:
            return np.asarray(answer.x)
    raise LimitError(
        f"The linear programme that decides {purpose} failed: {answer.message} Remove predictors "
        "that are nearly collinear, or merge rare levels."
    )


def least_between(function: Callable[[float], float], low: float, high: float, tol: float) -> float:
    """Return where a function is least between two bounds."""
    from scipy import optimize

    found = optimize.minimize_scalar(function, bounds=(low, high), options={"xatol": tol})
    if not found.success:
        raise LimitError(f"The search for the highest likelihood failed: {found.message}")
    return float(found.x)
