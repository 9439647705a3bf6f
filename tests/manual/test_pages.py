"""The manual shows every plot and every family, and the calls in its tables run."""

import inspect
import re
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import linstat
import linstat.api
import linstat.formula.api
from tests.test_public_names import documented

DOCS = Path(__file__).parents[2] / "docs"


def text_of(page):
    return (DOCS / f"{page}.rst").read_text()


def calls_of(page):
    """Return the calls in the last column of the page's tables."""
    rows = re.findall(r"^   \* -.*\n(?:     .*\n)+", text_of(page), re.MULTILINE)
    cells = [row.rpartition("\n     - ")[2] for row in rows]
    return [call for cell in cells for call in re.findall(r"``(.+?)``", cell)]


def scope():
    """Return the names that the tables use: linstat's, and some data."""
    rng, (firm, year) = np.random.default_rng(0), np.divmod(np.arange(160), 4)
    z, u, common = rng.normal(size=(3, 160))
    x, own = z + u, rng.normal(size=40)[firm]
    eta = 0.4 * x + 0.6 * own
    d = pd.DataFrame({"x": x, "z": z, "firm": firm, "year": year + 1})
    d["y"], d["y2"] = 2 * eta + rng.normal(size=(2, 160))
    d["g"], d["h"] = rng.choice(list("abc"), 160), rng.choice(list("pq"), 160)
    d["w"], d["v"] = rng.uniform(0.5, 2, (2, 160))
    d["event"], d["n"] = 1 * (eta > rng.logistic(size=160)), rng.poisson(np.exp(1 + eta))
    d["catch"], d["hours"] = d.n * (rng.random(160) < 0.7), d.y.clip(0)
    d["cost"], d["rating"] = np.exp(d.y / 3), np.digitize(d.y, [-1, 1])
    d["start"] = np.array([3, 4, np.nan])[firm % 3]
    items = pd.DataFrame(common[:, None] + rng.normal(size=(160, 5))).add_prefix("q")
    names = {name: getattr(linstat, name) for name in linstat.__all__}
    names |= {"sm": linstat.api, "smf": linstat.formula.api, "f": "y ~ x + z + g"}
    names |= {"d": d, "new": d[:3], "y": d.y, "X": d[["x", "z"]], "items": items}
    incomplete = d[["y", "x", "z"]].assign(x=d.x.mask(d.index < 12))
    return names | {"votes": 1 * (items > 0), "incomplete": incomplete}


@pytest.mark.parametrize("page", ["choosing", "coming-from"])
def test_the_calls_in_the_tables_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names, calls = scope(), calls_of(page)
    assert len(calls) >= text_of(page).count("   * -") - text_of(page).count("list-table")
    # A call that makes no use of an earlier one need run only once.
    for call in [
        c for at, c in enumerate(calls) if "fit." in c or " = " in c or c not in calls[:at]
    ]:
        with warnings.catch_warnings(action="ignore"):
            if re.match(r"\w+ = ", call):
                exec(call, names)
            elif hasattr(type(model := eval(call, names)), "fit") and page == "choosing":
                model.fit().summary()


def test_every_model_can_be_chosen():
    helpers = "add_constant anova_lm best_subsets hausman load mixedlm stepwise summary_col".split()
    functions = [name for name in linstat.__all__ if inspect.isfunction(getattr(linstat, name))]
    named = set(re.findall(r"\w+", " ".join(calls_of("choosing"))))
    assert set(functions) - named == set(helpers)


def test_the_gallery_draws_every_plot():
    code = "\n".join(line for line in text_of("gallery").splitlines() if line.startswith("   "))
    classes = [each for each in documented() if isinstance(each, type)]
    methods = {name for cls in classes for name in dir(cls) if name.startswith("plot_")}
    calls = [f".{name}" for name in methods]
    calls += [f"graphics.{name}" for name in set(linstat.api.graphics.__all__) - {"qqplot"}]
    assert [call for call in [*calls, "sm.qqplot"] if f"{call}(" not in code] == []


def test_a_models_page_opens_with_a_summary_and_a_figure():
    pages = re.search(r"Models\n.*?\n\n(.*?)\n\n", text_of("index"), re.DOTALL)[1].split()
    assert len(pages) > 20
    for page in pages:
        opening = text_of(page).partition(".. math::")[0]
        first = opening[: opening.index("summary())")]
        assert ".. plot::" in first, page
        assert first.count("\n") < 45, page
        assert ">>> figure = " in opening, page


def test_pages_for_users_name_no_tests():
    pages = [path for path in DOCS.glob("*.rst") if path.stem not in ("architecture", "speed")]
    assert [path.stem for path in pages if re.search(r"\btests[/.]\w", path.read_text())] == []
