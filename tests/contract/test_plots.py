"""The table of plots is true, and so is what help(fit) lists."""

import inspect
import io
import pydoc
import re

import pytest
from matplotlib import pyplot

import linstat
from linstat import LinstatError
from linstat.report.plot_table import PLOTS
from tests.contract.case import first
from tests.contract.page import PAGE, fits, plots_of, text

ARGUMENTS = {
    "plot_means": ["g"],
    "plot_contributions": [0],
    "plot_smooth_difference": ["a", "b"],
    **{f"plot_{name}": ["z"] for name in "predictions groups fit prior_posterior".split()},
    **{f"plot_{name}": ["z"] for name in "added_variable component_residual".split()},
}


def test_the_manual_has_the_tables():
    assert PAGE.read_text() == text(), "Run python -m tests.contract.page"


def test_a_fit_draws_the_plots_that_it_declares_and_no_others():
    seen = set()
    for family, several in fits().items():
        fit, declared = first(several), plots_of(several)
        assert {name for name in dir(fit) if name.startswith("plot_")} <= set(PLOTS)
        for name in PLOTS:
            if name not in declared:
                with pytest.raises((LinstatError, AttributeError)):
                    getattr(fit, name)(*ARGUMENTS.get(name, []))
            # test_follow_ups draws the four diagnostic panels of every family.
            elif name != "plot_diagnostics" and (type(fit), name) not in seen:
                seen.add((type(fit), name))
                figure = getattr(fit, name)(*ARGUMENTS.get(name, []))
                assert any(ax.has_data() for ax in figure.axes), (family, name)
                pyplot.close(figure)


def test_help_fits_on_a_screen_and_names_only_what_is_there():
    for family, fit in fits().items():
        lines = pydoc.render_doc(fit, renderer=pydoc.plaintext).splitlines()
        assert len(lines) <= 30, family
        listing = fit.__doc__.split("\n\n")[1]
        names = re.findall(r"\b[a-z]\w+", listing)
        assert {"summary", "save"} <= set(names)
        assert [name for name in names if not hasattr(fit, name)] == [], family


def test_help_leaves_out_what_needs_the_rows_once_they_are_gone():
    fits()["ols"].save(file := io.BytesIO(), remove_data=True)
    names = set(re.findall(r"\w+", linstat.load(file).__doc__))
    assert {"predict", "plot_coefficients", "memory"} <= names
    assert not {"resid", "plot_qq", "bootstrap"} & names


def test_a_class_keeps_its_own_help():
    kind = type(fits()["ols"])
    assert inspect.getdoc(kind).startswith("A least-squares fit")
    whole = pydoc.render_doc(kind, renderer=pydoc.plaintext)
    assert "A least-squares fit" in whole
    assert "plot_hat_matrix(" in whole
