"""Measures the coverage of debiased 95% intervals: python -m tests.reference.debiased_coverage."""

import warnings

import numpy as np

from linstat import ConvergenceWarning, Lasso


def draw(rng, n, p, true, rho=0.5, apart=False, shared=False):
    """Return x, y and the coefficients. Neighbours, or if `shared` all pairs, correlate `rho`."""
    x = rng.standard_normal((n, p))
    if shared:
        x = np.sqrt(1 - rho) * x + np.sqrt(rho) * rng.standard_normal((n, 1))
    else:
        for j in range(1, p):
            x[:, j] = rho * x[:, j - 1] + np.sqrt(1 - rho**2) * x[:, j]
    beta = np.zeros(p)
    beta[np.arange(true) * (p // true if apart else 1)] = 1
    return x, 2 + x @ beta + rng.standard_normal(n), np.append(2, beta)


def coverage(n, p, true, rho=0.5, apart=False, shared=False, *, repeats, alpha=None, offset=0.0):
    rng = np.random.default_rng(0)
    covered = []
    for _ in range(repeats):
        x, y, beta = draw(rng, n, p, true, rho, apart, shared)
        fit = Lasso(y + offset * true, x + offset).fit(alpha)
        lower, upper = fit.debiased().conf_int().T
        covered.append((lower < beta) & (beta < upper))
    shares = np.mean(covered, axis=0)
    return {
        "all": shares[1:].mean(),
        "non-zero": shares[1:][beta[1:] != 0].mean(),
        "intercept": shares[0],
    }


if __name__ == "__main__":
    warnings.simplefilter("ignore", ConvergenceWarning)
    for design in [
        (200, 20, 5, 0.5, False),
        (100, 200, 5, 0.5, False),
        (100, 200, 5, 0.5, True),
        (100, 200, 5, 0.9, True),
        (100, 200, 20, 0.5, True),
        (100, 200, 5, 0.5, True, True),
        (100, 200, 5, 0.9, True, True),
    ]:
        found = coverage(*design, repeats=100, offset=3)
        print(design, {name: f"{share:.1%}" for name, share in found.items()}, flush=True)
