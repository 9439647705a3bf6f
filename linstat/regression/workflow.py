"""Tests, ANOVA, adjusted means and checks of assumptions on a least-squares fit."""

from linstat.regression.goodness import Goodness


class Workflow(Goodness):
    """Tests and checks."""
