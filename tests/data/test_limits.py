import subprocess
import sys

import pytest

SCRIPT = """
import resource, time
import numpy as np, pandas as pd
from linstat import LimitError, OLS, did, gam, iv, lmer, ols, ridge

rng = np.random.default_rng(0)
n = 60_000
rows = np.arange(n)
data = pd.DataFrame({"y": rng.normal(size=n), "x": rng.normal(size=n), "id": rows})
data = data.assign(a=rows % 200, b=rows // 200 % 200)
wide = pd.DataFrame(rng.normal(size=(5, 10_002))).add_prefix("v").rename(columns={"v0": "y"})
million = pd.DataFrame(np.ones((3, 10**6))).rename(columns={0: "y"})
fit = ols("y ~ x", data).fit()
crossed = data.assign(**{name: rng.integers(12_000, size=n) for name in "ab"}, k=rows % 3000)
absorbed = ols("y ~ x | a + b", crossed)
weak = iv("y ~ [x ~ b]", crossed).fit(cluster="a")
roles = {"unit": "a", "time": "b", "cohort": "start"}
daily = data.assign(b=rows // 200, start=lambda d: (d.a > 20) * (d.a + 5))
sparse = data.assign(a=rows // 2, b=rows // 20 + rows % 2, start=lambda d: d.a // 10 + 1)
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 2**29, used + 2**29))
seconds = int(time.process_time()) + 60
resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds))
for attempt in [
    lambda: fit.hat_matrix,
    lambda: fit.resid_distribution().cov,
    lambda: ols("y ~ C(id)", data),
    lambda: ols("y ~ C(a) * C(b)", data),
    lambda: ols("y ~ .", wide),
    lambda: ols("y ~ poly(x, 100000)", data),
    lambda: ols("y ~ bs(x, df=6000):C(a)", data[:300]),
    lambda: ols("y ~ .**3", wide),
    lambda: ols("y ~ " + "*".join(wide.columns[1:40]), wide),
    lambda: ols("y ~ " + "(" * 51 + "x" + ")" * 51, data),
    lambda: ols("y ~ " + "/".join(wide.columns[1:900]), wide),
    lambda: ols("y ~ poly(x, 9000)", data),
    lambda: ols("y ~ bs(x, df=9000)", data),
    lambda: ols("y ~ te(cr(x, df=90), cr(id, df=90))", data),
    lambda: ridge("y ~ C(id % 1000):C(id // 600)", data),
    lambda: ols("y ~ .", million),
    lambda: OLS(million.y, million.to_numpy()),
    lambda: absorbed.fit(cov_type="HC3"),
    lambda: ols("y ~ x | k", crossed).fit(cov_type="CR2", cluster=rows // 2000),
    lambda: lmer("y ~ x + (1 | a) + (1 | b)", crossed).fit(),
    lambda: lmer("y ~ x + (C(k) | g)", crossed.assign(g=rows % 7)).fit(),
    lambda: gam("y ~ s(x) + (1 | k)", crossed),
    lambda: did("y ~ 1", sparse, **roles).fit(),
    lambda: did("y ~ 1", daily, **roles).fit("sun-abraham"),
    lambda: weak.wild_bootstrap("x"),
]:
    try:
        attempt()
        print("allowed")
    except LimitError as error:
        print(error)
"""
EXPECTED = [
    "Use leverage",
    "Use var",
    "'C(id)' has more than 5,000 levels",
    "term 'C(a):C(b)'",
    "limit is 10,000",
    "10,000 columns",
    "limit is 10,000",
    "200,000 terms",
    "200,000 terms",
    "deeper than 50",
    "deeper than 50",
    "at most 100",
    "9,000 columns for 60,000 rows",
    "8,100 columns for 60,000 rows",
    "limit is 20,004",
    "200,000 terms",
    "limit is 10,000",
    "exact leverage",
    "a column for each",
    "10,000 crossed effects",
    "limit is 40",
    "gam takes 2,000",
    "fill too little",
    "limit is 5,000",
    "too costly",
]


@pytest.mark.skipif(sys.platform != "linux", reason="the memory cap is Linux's")
def test_limits_are_refused_under_caps_on_memory_and_time():
    run = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    for message, expected in zip(run.stdout.splitlines(), EXPECTED, strict=True):
        assert expected in message
