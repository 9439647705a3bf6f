from linstat import did, ols
from tests.contract.case import Case
from tests.contract.families.linear import EXACT, instrumented


def staggered(formula, data, **options):
    timing = {"time": data.index.to_series() % 6 + 1, "cohort": data.firm % 3 * 2 + 3}
    return did(formula, data, unit="firm", **timing, **options)


CASES = {
    "ols, absorbed slopes": Case(ols, "y ~ {} | firm[u]", {"weights": "w"}, **EXACT),
    "iv, gmm": Case(instrumented, options={"method": "gmm"}),
    **{
        f"did, {method}": Case(
            staggered, model={"weights": "w"}, options={"method": method}, robust=(), on_dask=False
        )
        for method in ("imputation", "sun-abraham", "callaway-santanna")
    },
}
