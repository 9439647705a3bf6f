"""Spline bases: patsy's ``bs``, ``cr``, ``cc`` and ``te``, and R's ``ns``."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import patsy

from linstat.data.formula.transforms import (
    Transform,
    check_basis_cells,
    check_basis_size,
    needs_all_rows,
    numbers,
)
from linstat.exceptions import warn
from linstat.linalg.types import Matrix, Vector


class _Spline(Transform):
    """Options hold `knots`, `bounds`, `width`, and the `count` of inner knots that df asks for."""

    def _options(self, df: Any, free: int, knots: Any, bounds: Any) -> dict[str, Any]:
        """Check the shared arguments. `free` is the number of columns with no inner knot."""
        if df is None and knots is None:
            raise ValueError("it needs df= or knots=")
        count = None if df is None else check_basis_size("df", df, max(free, 1)) - free
        if knots is not None:
            knots = np.sort(np.atleast_1d(np.asarray(knots, dtype=float)))
            if count not in (None, len(knots)):
                raise ValueError(f"df={df} implies {count} knots, but {len(knots)} were given")
        width = free + (count or 0 if knots is None else len(knots))
        knots = np.empty(0) if count == 0 else knots
        return {"knots": knots, "count": count, "bounds": bounds, "width": width}

    def summarise(self, x: Any, options: dict[str, Any], *, whole: bool) -> Any:
        check_basis_cells(len(x), options["width"])
        if whole:
            return x
        if options["knots"] is None or isinstance(options.get("constraints"), str):
            raise needs_all_rows(
                "A spline's data-driven knots or centring",
                "Give knots=[...] in place of df=, for instance from data[column].quantile(...).",
            )
        return np.array([x.min(), x.max()])

    def _candidates(self, inside: Vector) -> Vector:
        return inside

    def _place(self, x: Vector, options: dict[str, Any]) -> tuple[float, Vector, float]:
        """Return the lower bound, the inner knots and the upper bound."""
        lower, upper = options["bounds"]
        lower, upper = (
            float(x.min() if lower is None else lower),
            float(x.max() if upper is None else upper),
        )
        if not lower < upper:
            raise ValueError("a spline needs a range of values")
        knots = options["knots"]
        if knots is None:
            shares = np.linspace(0, 1, options["count"] + 2)[1:-1]
            knots = np.quantile(self._candidates(x[(lower <= x) & (x <= upper)]), shares)
        if len(knots) and not (lower <= knots[0] and knots[-1] <= upper):
            raise ValueError(f"its knots must lie between {lower:g} and {upper:g}")
        return lower, knots, upper


def _cubics(knots: Vector, mixture: Matrix) -> Any:
    from scipy.interpolate import BSpline

    return BSpline(knots, mixture, 3)


class BSplines(_Spline):
    """``bs``, with patsy's arguments. Beyond its bounds it extrapolates and warns, as in R."""

    def bind(
        self,
        x: Any,
        df: Any = None,
        knots: Any = None,
        degree: int = 3,
        include_intercept: bool = False,
        lower_bound: Any = None,
        upper_bound: Any = None,
    ) -> tuple[Any, dict[str, Any]]:
        degree = check_basis_size("degree", degree, 0)
        options = self._options(df, degree + include_intercept, knots, (lower_bound, upper_bound))
        return numbers(x, one_column=True), options | {
            "degree": degree,
            "skip": 1 - include_intercept,
        }

    def learn(self, summaries: list[Any], options: dict[str, Any]) -> Any:
        x = np.concatenate(summaries)
        lower, inner, upper = self._place(x, options)
        if x.min() < lower or x.max() > upper:
            raise ValueError(f"some values lie outside its bounds, {lower:g} to {upper:g}")
        order = options["degree"] + 1
        knots = np.r_[[lower] * order, inner, [upper] * order]
        return {"knots": knots, "degree": options["degree"], "skip": options["skip"]}

    def apply(self, state: Any, x: Any) -> Matrix:
        from scipy.interpolate import BSpline

        knots, degree = state["knots"], state["degree"]
        if ((x < knots[0]) | (x > knots[-1])).any():
            warn(
                f"Some values lie outside the range {knots[0]:g} to {knots[-1]:g} on which bs() "
                "was fitted, so its end polynomials are extrapolated. ns() extrapolates linearly."
            )
        if not len(x):
            return np.empty((0, len(knots) - degree - 1 - state["skip"]))
        # scipy refuses read-only arrays here.
        basis = BSpline.design_matrix(x.copy(), knots.copy(), degree, extrapolate=True)
        return np.asarray(basis.toarray(order="F")[:, state["skip"] :])


class NaturalSplines(_Spline):
    """``ns``: R's natural cubic splines, linear beyond the boundary knots."""

    def bind(
        self,
        x: Any,
        df: Any = None,
        knots: Any = None,
        intercept: bool = False,
        boundary_knots: Any = (None, None),
    ) -> tuple[Any, dict[str, Any]]:
        knots = [] if df is None and knots is None else knots
        options = self._options(df, 1 + intercept, knots, tuple(boundary_knots))
        return numbers(x, one_column=True), options | {"skip": 1 - intercept}

    def learn(self, summaries: list[Any], options: dict[str, Any]) -> Any:
        lower, inner, upper = self._place(np.concatenate(summaries), options)
        if len(inner) and (inner[0] == lower or inner[-1] == upper):
            raise ValueError("so many values are tied that a knot falls on the boundary: lower df")
        knots = np.r_[[lower] * 4, inner, [upper] * 4]
        kept = np.eye(len(knots) - 4)[:, options["skip"] :]
        # Adding zero clears negative zeros, which would flip the sign of a reflection.
        curvature = _cubics(knots, kept)([lower, upper], 2) + 0.0
        return {
            "knots": knots,
            "mixture": kept @ np.linalg.qr(curvature.T, mode="complete")[0][:, 2:],
        }

    def apply(self, state: Any, x: Any) -> Matrix:
        spline = _cubics(state["knots"], state["mixture"])
        nearest = np.clip(x, state["knots"][0], state["knots"][-1])
        basis, outside = spline(nearest), x != nearest
        basis[outside] += (x - nearest)[outside, None] * spline(nearest[outside], 1)
        return np.asarray(basis)


def _learn_constraints(constraints: Any, basis: Any) -> Matrix | None:
    if isinstance(constraints, str):
        if constraints != "center":
            raise ValueError("constraints must be 'center' or a matrix")
        return np.asarray(basis().mean(axis=0, keepdims=True))
    return None if constraints is None else np.atleast_2d(np.asarray(constraints, dtype=float))


@dataclass(frozen=True)
class CubicSplines(_Spline):
    """``cr`` and ``cc``: patsy evaluates them, at knots that are learned here."""

    cyclic: bool

    def bind(
        self,
        x: Any,
        df: Any = None,
        knots: Any = None,
        lower_bound: Any = None,
        upper_bound: Any = None,
        constraints: Any = None,
    ) -> tuple[Any, dict[str, Any]]:
        constrained = 0 if constraints is None else len(np.atleast_2d(constraints))
        options = self._options(
            df, 2 - self.cyclic - constrained, knots, (lower_bound, upper_bound)
        )
        return numbers(x, one_column=True), options | {"constraints": constraints}

    def _candidates(self, inside: Vector) -> Vector:
        return np.unique(inside)

    def learn(self, summaries: list[Any], options: dict[str, Any]) -> Any:
        x = np.concatenate(summaries)
        lower, inner, upper = self._place(x, options)
        state = {"knots": inner, "lower_bound": lower, "upper_bound": upper}
        constraints = _learn_constraints(options["constraints"], lambda: self.apply(state, x))
        return state | {"constraints": constraints}

    def apply(self, state: Any, x: Any) -> Matrix:
        return np.asarray((patsy.cc if self.cyclic else patsy.cr)(x, **state))


class TensorProduct(Transform):
    """``te``: patsy's tensor product of bases."""

    def bind(self, *bases: Any, constraints: Any = None) -> tuple[Any, dict[str, Any]]:
        checked = [numbers(basis) for basis in bases]
        if all(basis.size == len(basis) for basis in checked):
            raise ValueError(
                "a smooth of two variables is a term of its own in gam, as in gam('y ~ te(x, z)', "
                "data). Elsewhere te multiplies bases, as in te(cr(x, df=4), cr(z, df=4))"
            )
        check_basis_size("columns", int(np.prod([np.prod(b.shape[1:]) for b in checked])))
        return checked, {"constraints": constraints}

    def summarise(self, x: Any, options: dict[str, Any], *, whole: bool) -> Any:
        check_basis_cells(len(x[0]), math.prod(math.prod(basis.shape[1:]) for basis in x))
        if not isinstance(options["constraints"], str):
            return None
        return np.r_[len(x[0]), patsy.te(*x).sum(axis=0)]

    def learn(self, summaries: list[Any], options: dict[str, Any]) -> Any:
        def means() -> Matrix:
            totals = np.sum(summaries, axis=0)
            return np.asarray(totals[None, 1:] / totals[0])

        return {"constraints": _learn_constraints(options["constraints"], means)}

    def apply(self, state: Any, x: Any) -> Matrix:
        return np.asarray(patsy.te(*x, **state))
