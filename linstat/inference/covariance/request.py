"""Reading ``cov_type``, ``cov_kwds``, ``use_t`` and ``cluster`` into one checked request."""

from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from linstat.arguments import check_choice, check_count, check_positive
from linstat.data.frames import is_dask, listing
from linstat.data.periods import periods
from linstat.data.sample import Aligned, Sample
from linstat.exceptions import ArgumentError
from linstat.inference.covariance.clusters import number
from linstat.inference.estimates import CovarianceRequest
from linstat.linalg.types import Vector

_CLUSTERED = ("groups", "use_correction", "df_correction")
_LAGGED = ("maxlags", "time", "kernel", "weights_func", "use_correction")
_OPTIONS: dict[str, tuple[str, ...]] = {
    "nonrobust": (),
    "survey": (),
    "fixed scale": ("scale",),
    **dict.fromkeys(("HC0", "HC1", "HC2", "HC3"), ()),
    "HAC": (*_LAGGED, "groups"),
    "DK": (*_LAGGED, "df_correction"),
    "conley": ("lat", "lon", "cutoff", "kernel", "use_correction", "df_correction"),
    "cluster": _CLUSTERED,
    **dict.fromkeys(("CR0", "CR1", "CR2"), ("groups",)),
    "CR3": _CLUSTERED,
    "hac-panel": (*_LAGGED, "groups", "df_correction"),
    "hac-groupsum": (*_LAGGED, "df_correction"),
    "cluster-crv3": _CLUSTERED,
    "cluster-jk": _CLUSTERED,
}
_SPELLINGS = {kind.casefold(): kind for kind in _OPTIONS} | {
    "fixed_scale": "fixed scale",
    "nw-panel": "hac-panel",
    "nw-groupsum": "hac-groupsum",
    "driscoll-kraay": "DK",
}
_KERNELS: dict[str, Callable[[int], Vector]] = {
    "bartlett": lambda lags: 1 - np.arange(lags + 1) / (lags + 1),
    "uniform": lambda lags: np.ones(lags + 1),
}
JACKKNIVES = ("CR3", "cluster-crv3", "cluster-jk")
CLUSTERED = ("cluster", "CR0", "CR1", "CR2", *JACKKNIVES)
BY_PERIOD = ("DK", "hac-groupsum")
_MOST_WAYS = 4
_PLACE = ("lat", "lon")


def kind_of(cov_type: str, cluster: object) -> str:
    """Return the usual spelling of the covariance that these arguments ask for.

    For `cluster` alone that is "CR2", though the estimator may find that another serves.
    """
    kind = check_choice("cov_type", _SPELLINGS.get(str(cov_type).casefold(), cov_type), _OPTIONS)
    return "CR2" if kind == "nonrobust" and cluster is not None else kind


def survey_kind(cov_type: str, cluster: object) -> str:
    """Return the covariance of a model that has a design, unless another was asked for."""
    if cluster is not None or kind_of(cov_type, None) not in ("nonrobust", "survey"):
        raise ArgumentError(
            "The standard errors of a model with design= come from that design, so it takes "
            "neither cov_type nor cluster. Give the clusters to SurveyDesign, as psu=."
        )
    return "survey"


def read_request(
    sample: Sample,
    cov_type: str = "nonrobust",
    cov_kwds: Mapping[str, Any] | None = None,
    use_t: bool | None = None,
    cluster: Any = None,
) -> CovarianceRequest:
    """Check the arguments, and match those that have a value for each row with the sample."""
    kind = kind_of(cov_type, cluster) if sample.survey is None else survey_kind(cov_type, cluster)
    if kind == "survey" and sample.survey is None:
        raise ArgumentError("cov_type='survey' needs a model with design=SurveyDesign(...).")
    if not isinstance(cov_kwds, Mapping | None):
        raise ArgumentError("cov_kwds must be a dict, such as {'groups': 'firm'}.")
    options = dict(cov_kwds or {})
    # As in statsmodels, the one in cov_kwds prevails.
    use_t = check_choice("use_t", options.pop("use_t", use_t), (None, True, False))
    if cluster is not None:
        if kind not in CLUSTERED or "groups" in options:
            raise ArgumentError(
                "cluster= goes alone, or with cov_type='CR0' to 'CR3', and takes the place of the "
                "groups in cov_kwds."
            )
        options |= {"groups": cluster}
    _check_options(kind, options)
    if use_t is None:
        use_t = kind in ("nonrobust", "survey", "CR0", "CR1", "CR2", "CR3", "DK", "conley")
        use_t = use_t or cluster is not None or (kind == "HAC" and "maxlags" not in options)
    given: dict[str, Any] = {
        what: options.pop(what) for what in ("groups", "time", *_PLACE) if what in options
    }
    given = {what: values for what, values in given.items() if values is not None}
    if kind in CLUSTERED:
        given = _ways(given["groups"], "groups" if cluster is None else "cluster")
        options["fixest"] = cluster is not None or kind != "cluster"
        if kind_of(cov_type, None) == "nonrobust":
            options["is_default"] = True
        elif len(given) > 1 and kind in ("CR2", *JACKKNIVES):
            raise ArgumentError(
                f"{kind} takes one way of clustering. For more, give cluster= without cov_type."
            )
    elif "maxlags" in options:
        options |= _kernel(
            options, sample.nobs, is_one_series=kind not in BY_PERIOD and "groups" not in given
        )
    elif kind == "conley":
        options["cutoff"] = check_positive("cutoff", options["cutoff"])
        options["kernel"] = check_choice("kernel", options.get("kernel", "uniform"), _KERNELS)
    elif kind == "survey":
        options["survey"] = sample.survey
    names = [v if isinstance(v, str) else getattr(v, "name", None) for v in given.values()]
    if sample.in_memory and given:
        found = sample.attach(**given).rows().extras
        codes = {what: np.asarray(found[what]) for what in given if what in _PLACE}
        codes |= {what: number([found[what]])[0] for what in given if what not in ("time", *_PLACE)}
        if "time" in given:
            codes["time"] = periods(found["time"], codes.get("groups"))
        given = {what: Aligned(codes[what]) for what in given}
    named = {what: name for what, name in zip(given, names, strict=True) if isinstance(name, str)}
    return CovarianceRequest(kind, use_t, options, given, named)


def _check_options(kind: str, options: dict[str, Any]) -> None:
    if unknown := [name for name in options if name not in _OPTIONS[kind]]:
        known = listing(map(repr, _OPTIONS[kind])) or "no options"
        raise ArgumentError(f"cov_type={kind!r} takes {known}, not {listing(map(repr, unknown))}.")
    lacks = {name for name in ("groups", "time") if options.get(name) is None}
    if kind == "conley" and any(options.get(name) is None for name in (*_PLACE, "cutoff")):
        raise ArgumentError(
            "cov_type='conley' needs each row's place in degrees and a distance in km, as in "
            "cov_kwds={'lat': 'latitude', 'lon': 'longitude', 'cutoff': 100}."
        )
    is_open = kind in ("HAC", "DK") and options.keys() <= {"time"}
    for name, example, is_missing in (
        ("maxlags", "4", "maxlags" in _OPTIONS[kind] and not ("maxlags" in options or is_open)),
        ("time", "'year'", kind in BY_PERIOD and "time" in lacks),
        ("groups", "'firm'", kind in CLUSTERED and "groups" in lacks),
        ("groups", "'firm'", kind == "hac-panel" and len(lacks) == 2),
    ):
        if is_missing:
            raise ArgumentError(f"cov_type={kind!r} needs cov_kwds={{{name!r}: {example}}}.")
    for name in {"use_correction", "df_correction"} & options.keys():
        forms = ("hac", "cluster") * (
            name == "use_correction" and kind in (*BY_PERIOD, "hac-panel")
        )
        choice = check_choice(name, options[name], (None, True, False, 0, 1, *forms))
        options[name] = choice if choice in forms else choice not in (0,)


def _kernel(options: dict[str, Any], nobs: int, *, is_one_series: bool) -> dict[str, Any]:
    """Return the kernel's name and, for the user's own function, its weights."""
    lags, kernel = (
        options["maxlags"],
        options.get("kernel", options.pop("weights_func", "bartlett")),
    )
    if lags is None and is_one_series:
        lags = int(4 * (nobs / 100) ** (2 / 9))
    if check_count("maxlags", lags, 0) >= nobs:
        raise ArgumentError(f"maxlags={lags} must be below the {nobs:,} rows used.")
    weigh = kernel if callable(kernel) else _KERNELS[check_choice("kernel", kernel, _KERNELS)]
    weights = np.array(weigh(lags), dtype=float)
    if weights.shape != (lags + 1,):
        raise ArgumentError(f"The kernel must give {lags + 1} weights, for lags 0 to {lags}.")
    name = "custom" if callable(kernel) else kernel
    return {"maxlags": int(lags), "kernel": name, "weights": weights}


def _ways(groups: Any, what: str) -> dict[str, Any]:
    """Split `groups` into a set of labels for each way, named as errors should name them."""
    if isinstance(groups, pd.DataFrame) or (is_dask(groups) and groups.ndim == 2):
        ways = [groups.iloc[:, [way]].squeeze(axis=1) for way in range(groups.shape[1])]
    elif isinstance(groups, list | tuple) and len(groups) <= _MOST_WAYS:
        are_labels = len(groups) > 2 and all(isinstance(each, Real) for each in groups)
        ways = [groups] if are_labels else list(groups)
    elif not isinstance(groups, str | pd.Series) and not is_dask(groups) and np.ndim(groups) == 2:
        ways = list(np.asarray(groups).T)
    else:
        ways = [groups]
    if not 1 <= len(ways) <= _MOST_WAYS:
        raise ArgumentError(f"{what} must give one to four ways of clustering, not {len(ways)}.")
    if len(ways) == 1:
        return {what: ways[0]}
    return {f"{what}[{at}]": labels for at, labels in enumerate(ways)}
