"""The effects of a staggered treatment: overall, by period and by cohort."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from linstat.arguments import check_choice, check_count, check_probability, random_generator
from linstat.data.design import Design, Variable
from linstat.data.frames import listing, plural
from linstat.data.sample import Sample
from linstat.derived import derived
from linstat.exceptions import ArgumentError, DataError, RankWarning, warn
from linstat.inference.effects.delta import delta_table, effects_frame
from linstat.inference.estimates import Covariance, Estimates, Linear, Wald
from linstat.inference.hypotheses import wald as hypotheses
from linstat.inference.hypotheses.multiplicity import joint_level
from linstat.inference.hypotheses.wald import TTest, WaldTest, wald_result
from linstat.inference.satterthwaite import hotelling
from linstat.linalg.stacked import Stacked, plain_basis
from linstat.linalg.types import Indices, Matrix, Vector
from linstat.models.did.panel import COHORT, OVERALL, PERIOD
from linstat.report.summary import Facts, headings, summarise
from linstat.report.tables import Summary, Table
from linstat.results.base import Model, described, sample_of
from linstat.results.capabilities import Capable
from linstat.storage import archive
from linstat.stored import stored

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

METHODS = {
    "imputation": "Imputation",
    "sun-abraham": "Sun-Abraham",
    "callaway-santanna": "Callaway-Sant'Anna",
}
PARAMETERS = Design(None, None, [Variable("ATT")], None, False, ["ATT"])
_MOST_LISTED = 30
_NO_MEAN = (
    "It estimates the treatment's effects, and has no model of the response that could be "
    "predicted, checked or compared. See by_period(), by_cohort() and pretrend_test()."
)


@stored("did_study")
@dataclass(frozen=True, eq=False)
class Study:
    """Every average, sorted by its kind and key, and the `counts` of what was used."""

    kinds: Indices
    keys: Indices
    values: Vector
    covariance: Matrix
    df: Vector
    cohorts: pd.Index
    anticipation: int
    counts: dict[str, int]

    def of(self, kind: int) -> Indices:
        """Return the places of the averages of one kind."""
        return np.flatnonzero(self.kinds == kind)

    def linear(self, places: Indices) -> Linear:
        """Return some averages with their errors."""
        return Linear(
            self.values[places], np.sqrt(self.covariance.diagonal()[places]), self.df[places]
        )

    def correlation(self, places: Indices) -> Matrix:
        """Return the correlations of averages that have errors."""
        errors = self.linear(places).se
        return np.asarray(self.covariance[np.ix_(places, places)] / errors / errors[:, None])

    def with_errors(self, places: Indices) -> Indices:
        """Return those of some averages that have an error."""
        return places[self.linear(places).se > 0]

    def leads(self) -> Indices:
        """Return the periods that should show no effect and can be tested, nearest first."""
        return self.with_errors(
            np.flatnonzero((self.kinds == PERIOD) & (self.keys < -self.anticipation))
        )[::-1]

    def joint_level(self, places: Indices, alpha: float, generator: np.random.Generator) -> float:
        """Return the alpha at which each interval must be made, for all to hold at `alpha`."""
        if len(places := self.with_errors(places)) < 2:
            return alpha
        return joint_level(self.correlation(places), alpha, generator)


@stored("did_results")
@dataclass(frozen=True, eq=False, repr=False)
class DiDResults(Capable, archive.Saveable):
    """The effects of a staggered treatment. `params` has one entry, ``ATT``."""

    model: Model
    _study: Study
    _method: str
    _kind: str
    _controls: str
    _cluster: str
    _warnings: list[str]

    _lacks: ClassVar[Mapping[str, str]] = {
        **dict.fromkeys(("estimates", "predictor", "linearity", "likelihood"), _NO_MEAN),
        "scores": "Its standard errors are always clustered. Give cov_type or cluster to fit().",
        "refit": "Draws of clusters would lose whole cohorts. Its own tests allow for small ones.",
    }

    @property
    def params(self) -> pd.Series:
        """The mean effect over the treated rows."""
        return self.coef_table()["coef"].rename(None)

    @property
    def bse(self) -> pd.Series:
        """Its standard error."""
        return self.coef_table()["se"].rename(None)

    @property
    def tvalues(self) -> pd.Series:
        """The effect over its standard error."""
        return self.coef_table()["tvalue"].rename(None)

    @property
    def pvalues(self) -> pd.Series:
        """Its two-sided p-value."""
        return self.coef_table()["pvalue"].rename(None)

    @property
    def nobs(self) -> int:
        """The number of rows used."""
        return self._study.counts["rows"]

    @property
    def method(self) -> str:
        """The estimator, as `fit` names it."""
        return self._method

    @property
    def cov_type(self) -> str:
        """The kind of clustered covariance behind every error, test and interval."""
        return self._kind

    @property
    def cov_kwds(self) -> dict[str, Any]:
        """What the errors are clustered by, and the number of clusters."""
        return {"cluster": [self._cluster], "n_groups": [self._study.counts["clusters"]]}

    def coef_table(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return ``ATT`` with its error, test and ``1 - alpha`` interval."""
        return self._study.linear(self._study.of(OVERALL)).table(PARAMETERS.index, alpha, df=True)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the ``1 - alpha`` confidence interval, in columns 0 and 1."""
        return self.coef_table(alpha)[["ci_lower", "ci_upper"]].set_axis([0, 1], axis=1)

    def cov_params(self) -> pd.DataFrame:
        """Return the variance of ``ATT``, as a frame."""
        frame: pd.DataFrame = PARAMETERS.label(self._study.covariance[:1, :1].copy())
        return frame

    def t_test(self, r_matrix: Any) -> TTest:
        """Test a value of the overall effect, as in ``"ATT = 1"``."""
        return hypotheses.t_test(self._estimates, r_matrix, None, None)

    def wald_test(self, r_matrix: Any) -> WaldTest:
        """Return `t_test` in its F or chi-squared form."""
        return hypotheses.wald_test(self._estimates, r_matrix)

    def delta_method(
        self, expression: str | Sequence[str] | Mapping[str, str], *, alpha: float = 0.05
    ) -> pd.DataFrame:
        """Return a function of the overall effect, such as ``"exp(ATT) - 1"``, with its error."""
        return delta_table(self._estimates, self._study.values[:1], expression, alpha)

    def by_period(
        self, alpha: float = 0.05, *, simultaneous: bool = False, random_state: Any = 0
    ) -> pd.DataFrame:
        """Return the mean effect at each number of periods since treatment, where 0 is the first.

        Those before treatment are differences from the last untreated period, which has no row.

        Parameters
        ----------
        alpha : float
            The intervals have level ``1 - alpha``.
        simultaneous : bool
            Widen them to a band that holds for all rows at once, by the largest t statistic. The
            p-values stay those of each row alone.
        random_state : int, Generator or None
            The source of the draws that find the band.

        Returns
        -------
        DataFrame
            With ``estimate``, ``se``, ``df``, ``tvalue``, ``pvalue``, ``ci_lower`` and
            ``ci_upper``. `linstat.summary_col` takes it as a column.
        """
        places = self._study.of(PERIOD)
        index = pd.Index(self._study.keys[places], name="period")
        return self._explained(self._frame(places, index, alpha, simultaneous, random_state))

    def by_cohort(
        self, alpha: float = 0.05, *, simultaneous: bool = False, random_state: Any = 0
    ) -> pd.DataFrame:
        """Return the mean effect over each cohort's treated rows. See `by_period`."""
        places = self._study.of(COHORT)
        index = self._study.cohorts[self._study.keys[places]]
        return self._explained(self._frame(places, index, alpha, simultaneous, random_state))

    def pretrend_test(self, periods: int | None = None) -> WaldTest:
        """Test that the effects before treatment, in `by_period`, are all zero.

        Parameters
        ----------
        periods : int, optional
            How many of them to test, from the nearest back. By default all, or as many as the
            clusters can bear; ``df_num`` has the number.

        Returns
        -------
        WaldTest
            With ``statistic``, ``pvalue``, ``df_num`` and ``df_denom``.
        """
        leads = self._study.leads()
        if not len(leads):
            raise DataError(
                "No trend before treatment can be tested. That takes two untreated periods, in "
                "more than one treated cluster."
            )
        if periods is not None and check_count("periods", periods) > len(leads):
            raise ArgumentError(
                f"periods={periods} is more than the {len(leads)} that can be tested."
            )
        for count in [periods] if periods else range(len(leads), 0, -1):
            test = self._joint_test(leads[:count])
            if test.df_denom >= count / 2 + 2 and not np.isnan(test.chi2):
                break
        if np.isnan(test.chi2):
            message = f"There are too few clusters to test {plural(count, 'period')} at once."
            warn(f"{message} The result is NaN; ask for fewer.", RankWarning)
        return wald_result(test, self._kind != "CR0")

    def plot_event_study(
        self,
        *others: "DiDResults | Sequence[DiDResults] | Mapping[str, DiDResults]",
        labels: Sequence[str] | None = None,
        window: tuple[int, int] | None = None,
        alpha: float = 0.05,
        simultaneous: bool | None = None,
        ax: "Axes | None" = None,
    ) -> "Figure":
        """Plot `by_period`, for this fit and any others beside it.

        Parameters
        ----------
        *others : fits, or a list or a dict of them
            Further fits to overlay.
        labels : list of str, optional
            A name for each fit, this one first. By default their methods or their responses.
        window : pair of int, optional
            The first and the last period to show.
        alpha : float
            The intervals have level ``1 - alpha``.
        simultaneous : bool, optional
            Also draw the band that holds for all periods shown at once. By default, for a lone fit.
        ax : Axes, optional
            Where to draw.
        """
        from linstat.report.plots.events import Course, event_study

        fits, names = _overlaid(self, others, labels)
        low, high = _window(window)
        banded = check_choice("simultaneous", simultaneous, (None, True, False))
        courses = []
        for fit, name in zip(fits, names, strict=True):
            study = fit._study  # noqa: SLF001
            places = study.of(PERIOD)
            places = places[(study.keys[places] >= low) & (study.keys[places] <= high)]
            if not len(places):
                raise ArgumentError(f"No period with an effect lies in window={window!r}.")
            found, band = study.linear(places), None
            if banded or (banded is None and len(fits) == 1):
                band = found.intervals(study.joint_level(places, alpha, random_generator(0)))
            base = -1 - study.anticipation
            reference = base if low <= base <= high and base not in study.keys[places] else None
            ends = found.intervals(alpha)
            courses.append(Course(name, study.keys[places], found.value, ends, band, reference))
        responses = {fit.model.endog_names for fit in fits}
        return event_study(ax, courses, responses.pop() if len(responses) == 1 else None, alpha)

    def summary(self, alpha: float = 0.05) -> Summary:
        """Return the overall effect, those by period, the test of pre-trends, and notes."""
        study, statistic = self._study, "z" if self._kind == "CR0" else "t"
        counts, places = study.counts, study.of(PERIOD)
        facts: Facts = [
            ("Dep. Variable", self.model.endog_names),
            ("Method", METHODS[self._method]),
            ("Controls", self._controls),
            ("Covariance Type", self._kind),
            ("No. Clusters", counts["clusters"]),
            ("No. Observations", counts["rows"]),
            ("No. Units", counts["units"]),
            ("Treated Units", counts["treated"]),
            ("Cohorts", len(study.of(COHORT))),
            ("Periods", counts["periods"]),
        ]
        notes = self._notes
        if len(study.leads()):
            test = self.pretrend_test()
            name = (
                f"Pre-trend {'F' if statistic == 't' else 'chi2'} ({plural(test.df_num, 'period')})"
            )
            facts = [
                *facts[:5],
                (name, test.statistic),
                *facts[5:],
                ("Prob (Pre-trend)", test.pvalue),
            ]
        if len(places) > _MOST_LISTED:
            notes.append(f"Only {_MOST_LISTED} periods are listed; by_period() has them all.")
            places = np.sort(places[np.argsort(np.abs(study.keys[places]))[:_MOST_LISTED]])
        periods = study.linear(places).table(pd.Index(study.keys[places]), alpha, df=True)
        if periods["se"].isna().any() and not np.isnan(study.covariance[0, 0]):
            notes.append(f"A period has no error if it rests on one {self._cluster}.")
        unshown = ["df"] if self._kind == "CR0" else []
        table = periods.drop(columns=unshown).rename(columns=headings(alpha, statistic))
        return summarise(
            "Difference in Differences Results",
            facts,
            self.coef_table(alpha).drop(columns=unshown),
            notes,
            alpha=alpha,
            statistic=statistic,
            after=[Table(table, "By periods since treatment")],
        )

    def __repr__(self) -> str:
        return f"<DiD fit of {described(self.model)}: {plural(self.nobs, 'row')}; see .summary()>"

    def __has_rows__(self) -> bool:
        return self._sample.in_memory

    @property
    def _family_name(self) -> str:
        return "DiD"

    @property
    def _sample(self) -> Sample:
        return sample_of(self.model)

    @property
    def _notes(self) -> list[str]:
        errors = f"Standard errors are clustered by {self._cluster}"
        if self._kind == "adjusted":
            errors += ", adjusted for leverage, with Satterthwaite's degrees of freedom"
        notes = [f"{errors}."]
        if terms := self._sample.design.terms:
            robust = ", doubly robust" if self._method == "callaway-santanna" else ""
            notes.append(f"Adjusted for {listing(term.name for term in terms)}{robust}.")
        if lead := self._study.anticipation:
            notes.append(f"The treatment may be anticipated by {plural(lead, 'period')}.")
        return [*notes, *self._sample.notes, *self._warnings]

    @derived
    def _estimates(self) -> Estimates:
        study, basis = self._study, plain_basis(np.zeros(1), intercept=False)
        variance, use_t = np.nan_to_num(study.covariance[:1, :1]), self._kind != "CR0"
        covariance = Covariance(self._kind, variance.item(), float(study.df[0]), use_t, variance)
        return Estimates.of(PARAMETERS, Stacked([basis], study.values[:1], np.eye(1)), covariance)

    def _frame(
        self, places: Indices, index: pd.Index, alpha: float, simultaneous: bool, random_state: Any
    ) -> pd.DataFrame:
        if check_choice("simultaneous", simultaneous, (False, True)):
            generator = random_generator(random_state)
            alpha = self._study.joint_level(places, check_probability("alpha", alpha), generator)
        frame = effects_frame(self._study.linear(places), index, alpha)
        frame.attrs = {"response": self.model.endog_names, "nobs": self.nobs}
        frame.attrs |= {
            "choices": choices_of_did(self),
            "cov_type": self._kind,
            "cov_kwds": self.cov_kwds,
        }
        return frame

    def _explained(self, frame: pd.DataFrame) -> pd.DataFrame:
        if len(lost := frame.index[frame["se"].isna()]) and not np.isnan(
            self._study.covariance[0, 0]
        ):
            warn(
                f"The effect for {frame.index.name} {listing(lost)} rests on one {self._cluster}, "
                "so its error is NaN.",
                RankWarning,
            )
        return frame

    def _joint_test(self, places: Indices) -> Wald:
        found, count = self._study.linear(places), len(places)
        values, axes = np.linalg.eigh(self._study.correlation(places))
        shrink, df = 1.0, float(found.df[0])
        if self._kind == "adjusted":
            shrink, df = hotelling(float(1 / np.mean(1 / found.df)), count)
        if values[0] < 1e-10 or df <= 0:
            return Wald(np.nan, np.nan, count, np.nan)
        chi2 = float(np.sum((found.statistics() @ axes) ** 2 / values))
        return Wald(chi2, chi2 / count * shrink, count, df)


def choices_of_did(fit: DiDResults) -> dict[str, str]:
    """Return the choices that tell a fit from others, for tables."""
    controls, lead = fit._controls, fit._study.anticipation  # noqa: SLF001
    return {"Method": METHODS[fit.method], "Controls": controls, "Anticipation": str(lead or "")}


def _window(window: Any) -> tuple[float, float]:
    if window is None:
        return -np.inf, np.inf
    if np.shape(window) != (2,) or np.asarray(window).dtype.kind not in "iuf":
        raise ArgumentError("window must be the first and the last period, as in window=(-4, 5).")
    return window[0], window[1]


def _overlaid(
    first: DiDResults, others: Sequence[Any], labels: Sequence[str] | None
) -> tuple[list[DiDResults], list[str]]:
    """Return the fits of a plot, each once, and their names."""
    named: dict[int, tuple[Any, Any]] = {id(first): (first, None)}
    for each in others:
        if isinstance(each, Mapping):
            named |= {id(fit): (fit, name) for name, fit in each.items()}
        else:
            named |= {
                id(fit): (fit, None) for fit in (each if isinstance(each, list | tuple) else [each])
            }
    fits, given = zip(*named.values(), strict=True)
    if strays := [type(fit).__name__ for fit in fits if not isinstance(fit, DiDResults)]:
        raise ArgumentError(f"Only fits of did can be overlaid, not {listing(strays)}.")
    if labels is not None:
        if isinstance(labels, str) or len(labels) != len(fits):
            raise ArgumentError(
                f"labels must be a list with a name for each of the {len(fits)} fits."
            )
        return list(fits), list(labels)
    methods = [METHODS[fit.method] for fit in fits]
    numbered = [f"({at}) {method}" for at, method in enumerate(methods, 1)]
    choices = methods, [fit.model.endog_names for fit in fits], numbered
    names = next(each for each in choices if len(set(each)) == len(fits))
    return list(fits), [
        own if name is None else name for name, own in zip(given, names, strict=True)
    ]
