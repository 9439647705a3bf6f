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


def robust_coverage(n, p, groups=None, *, repeats, alpha=None, **options):
    """The first predictor sets the errors' size, or shares a group effect as they do."""
    rng, covered = np.random.default_rng(0), []
    for _ in range(repeats):
        x, _, beta = draw(rng, n, p, 3, apart=True)
        errors = rng.standard_normal(n) * (np.abs(x[:, 0]) if groups is None else 0.7)
        if groups:
            options["cluster"] = labels = np.arange(n) % groups
            x[:, 0] = 0.5 * x[:, 0] + rng.standard_normal(groups)[labels]
            errors += 0.7 * rng.standard_normal(groups)[labels]
        fit = Lasso(2 + x @ beta[1:] + errors, x).fit(alpha)
        robust, plain = fit.debiased(**options).conf_int(), fit.debiased().conf_int()
        covered.append([(ends[:, 0] < beta) & (beta < ends[:, 1]) for ends in (robust, plain)])
    robust, plain = np.mean(covered, axis=0)
    return {
        "first": robust[1],
        "all": robust[1:].mean(),
        "intercept": robust[0],
        "first, classical": plain[1],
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
    for n, p in [(300, 5), (150, 200)]:
        for groups, kind in [(None, "HC1"), (None, "HC3"), (30, "cluster"), (30, "CR2")]:
            found = robust_coverage(n, p, groups, repeats=400, alpha=0.15, cov_type=kind)
            print(n, p, kind, {name: f"{share:.1%}" for name, share in found.items()}, flush=True)
