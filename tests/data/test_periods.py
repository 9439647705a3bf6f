"""Times on any regular calendar give the lags of 0, 1, 2, ..., and labels that read alike warn."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from linstat import GLS, DataError, DataWarning, gls, ols, ridge
from linstat.data.periods import periods

N = 120
RNG = np.random.default_rng(0)
DATA = pd.DataFrame(RNG.normal(size=(N, 2)), columns=["x", "y"]).ewm(alpha=0.3).mean()
DATA["t"], DATA["unit"] = np.arange(N) // 3, np.resize(list("abc"), N)


def dates(freq, start="2021-01-01", tz=None):
    return pd.date_range(start, periods=N, freq=freq, tz=tz)


def late(most, unit):
    return pd.to_timedelta(RNG.integers(0, most, N), unit)


CALENDARS = {
    **{f: dates(f) for f in "D B W 2W MS ME BMS BME QE BQE YE BYE SME SMS WOM-3FRI h 36h".split()},
    "afternoons": dates("D", "2021-01-01 16:00", "Europe/Paris"),
    "hours across a change of clocks": dates("h", "2021-10-29", "Europe/Paris"),
    "midnights in UTC": dates("D", tz="Europe/London").tz_convert("UTC"),
    "month starts in UTC": dates("MS", tz="Europe/London").tz_convert("UTC"),
    "business days in UTC": dates("B", tz="Asia/Tokyo").tz_convert("UTC"),
    "business days at the close": dates("B", "2021-01-04 16:00", "America/New_York"),
    "six hours by the clock": dates("6h").tz_localize("America/Chicago"),
    "six days a week": dates(pd.offsets.CustomBusinessDay(weekmask="1111110")),
    "quarter ends": pd.period_range("2000", periods=N, freq="Q").to_timestamp(how="end"),
    "the 30th": pd.DatetimeIndex(
        [pd.Timestamp("2001-01-30") + pd.DateOffset(months=k) for k in range(N)]
    ),
    "any hour": dates("D") + late(23 * 60, "min"),
    "a slow logger": dates("10min") + late(20, "s"),
    "Friday or Thursday": dates("W-FRI") - late(2, "D"),
    "offsets": pd.Index(
        [pd.Timestamp(t.isoformat()) for t in dates("D", tz="America/New_York")], dtype=object
    ),
    "dates": pd.Index(dates("B").date),
    "seconds": dates("ME").as_unit("s"),
    "durations": dates("MS") - dates("MS")[0],
}


@pytest.mark.parametrize("name", list(CALENDARS))
def test_a_calendar_counts_its_steps_in_any_order_and_with_gaps(name):
    rng = np.random.default_rng(1)
    for rows in (np.arange(N), rng.permutation(N)[:90]):
        assert_array_equal(periods(CALENDARS[name][rows]), rows - rows.min())


def test_irregular_dates_are_counted_in_days():
    days = np.cumsum([0, 3, 11, 40, 2, 17, 5, 90])
    assert_array_equal(periods(pd.Timestamp("2020-03-01") + pd.to_timedelta(days, "D")), days)


def test_times_without_a_step_are_refused():
    times = dates("s")[0] + pd.to_timedelta(RNG.permutation(10**6)[:N], "s")
    with pytest.raises(DataError, match="no regular step"):
        ols("y ~ x", DATA).fit(cov_type="HAC", cov_kwds={"maxlags": 4, "time": times})
    numbers = np.cumsum(RNG.integers(28, 32, N))
    with pytest.raises(DataError, match="reaches none"):
        ols("y ~ x", DATA).fit(cov_type="HAC", cov_kwds={"maxlags": 4, "time": numbers})


@pytest.mark.parametrize("name", ["BME", "business days in UTC"])
def test_every_user_of_times_follows_the_calendar(name):
    data = DATA.assign(when=CALENDARS[name][DATA.t])
    data["own"] = data.when + pd.to_timedelta(np.resize([0, 3, 8], N), "h")

    def errors(shared, own):
        lags = {"maxlags": 3, "time": shared}
        fits = [
            ols("y ~ x", data).fit(cov_type="DK", cov_kwds=lags),
            ols("y ~ x", dd.from_pandas(data, 2)).fit(cov_type="DK", cov_kwds=lags),
            ols("y ~ x", data).fit(cov_type="HAC", cov_kwds=lags | {"time": own, "groups": "unit"}),
            gls("y ~ x", data, correlation="ar1", groups="unit", time=own).fit(),
        ]
        return [fit.bse for fit in fits]

    assert_allclose(errors("when", "own"), errors("t", "t"), rtol=1e-9)


@pytest.mark.parametrize("order", ["t", "unit"])
def test_ar1_counts_dropped_rows_as_gaps(order):
    data = DATA.sort_values(order, kind="stable").assign(y=DATA.y.mask(RNG.random(N) < 0.3))
    options = {"correlation": "ar1", "groups": "unit", "subset": data.t != 7}
    expected = gls("y ~ x", data, time="t", **options).fit()
    assert_allclose(gls("y ~ x", data, **options).fit().rho, expected.rho)
    if order == "unit":
        options["groups"] = data.unit[expected.resid.index]
        assert_allclose(gls("y ~ x", data, **options).fit().rho, expected.rho)
    one = {"correlation": "ar1", "subset": data.unit == "b"}
    fits = (GLS(data.y, data[["x"]], time=time, **one).fit() for time in (None, data.t))
    assert_allclose(*(fit.rho for fit in fits))


def test_ar1_does_not_guess_the_gaps_of_scattered_rows():
    with pytest.raises(DataError, match="Give time="):
        gls("y ~ x", DATA, correlation="ar1", subset=np.isin(np.arange(N) % 5, [0, 2]))


@pytest.mark.parametrize(
    "make",
    [
        lambda d: gls("y ~ x", d, correlation="exchangeable", groups="unit").fit(),
        lambda d: ols("y ~ x", d).fit(cluster="unit"),
        lambda d: ols("y ~ x", d).fit(cluster=["t", d.unit.astype("category")]),
        lambda d: ols("y ~ x", d).fit(cluster="unit^t"),
        lambda d: ols("y ~ x | unit", d).fit(cluster="unit"),
        lambda d: ols("y ~ x", dd.from_pandas(d, 2)).fit(cluster="unit"),
        lambda d: ols("y ~ x", dd.from_pandas(d, 2)).fit(cov_type="CR2", cluster="unit"),
    ],
)
def test_labels_that_read_alike_warn_once_and_stay_in_the_notes(make):
    with pytest.warns(DataWarning, match="'unit' differ only in case or outer spaces") as caught:
        fit = make(DATA.assign(unit=DATA.unit.mask(DATA.index >= 100, "A ")))
    assert len(caught) == 1
    assert sum("outer spaces" in note for note in fit.summary().notes) == 1


def test_labels_of_folds_and_of_very_many_clusters_warn():
    with pytest.warns(DataWarning, match="outer spaces"):
        ridge("y ~ I(x + t) + t", DATA.assign(y=DATA.y + DATA.x)).fit(
            cv=DATA.unit.mask(DATA.index >= 100, "A")
        )
    many = {"y": RNG.normal(size=6001), "id": [*(f"n{k}" for k in range(6000)), "n7 "]}
    with pytest.warns(DataWarning, match="'n7' / 'n7 '"):
        ols("y ~ 1", many).fit(cluster="id")
