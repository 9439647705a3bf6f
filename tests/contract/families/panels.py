from linstat import did, ols
from tests.contract.case import Case
from tests.contract.families.linear import EXACT, instrumented


def staggered(formula, data, **options):
    timing = {"time": data.index.to_series() % 6 + 1, "cohort": data.firm % 3 * 2 + 3}
    return did(formula, data, unit="firm", **timing, **options)


CASES = {
    "ols, absorbed slopes": Case(ols, "y ~ {} | firm[u]", {"weights": "w"}, **EXACT),
    # A new fit under another covariance weights the instruments anew.
    "iv, gmm": Case(
        instrumented, options={"method": "gmm"}, apart=("get_robustcov_results", "design")
    ),
    **{
        f"did, {method}": Case(
            staggered,
            model={"weights": "w"},
            options={"method": method},
            robust=(),
            on_dask=False,
            slope="ATT",
        )
        for method in ("imputation", "sun-abraham", "callaway-santanna")
    },
}
