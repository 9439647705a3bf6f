"""The plots that need leverage or standard errors."""

from linstat.regression.linear import LinearResults


class LinearPlots(LinearResults):
    """Leverage, influence, coefficient and partial plots."""
