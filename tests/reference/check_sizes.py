"""How often check_assumptions doubts healthy errors: python -m tests.reference.check_sizes."""

import numpy as np
import pandas as pd

from linstat import ols
from tests.regression.test_verdicts import factorial

rng = np.random.default_rng(0)
designs = {
    f"sorted factorial {sizes}": ("y ~ a * b", factorial(*sizes))
    for sizes in [(2, 2, 3), (3, 4, 2), (3, 4, 4), (5, 6, 3), (2, 2, 30)]
}
for n, p in [(20, 2), (60, 8), (450, 3)]:
    x = pd.DataFrame(rng.normal(size=(n, p))).add_prefix("x").sort_values("x0")
    designs[f"sorted regression {n} x {p}"] = ("y ~ .", x)
for name, (formula, data) in designs.items():
    fits = (ols(formula, data.assign(y=rng.normal(size=len(data)))).fit() for _ in range(1000))
    pvalues = pd.concat([fit.check_assumptions()["pvalue"] for fit in fits], axis=1).dropna()
    print(name, (pvalues < 0.05).mean(axis=1).round(3).to_dict(), flush=True)
