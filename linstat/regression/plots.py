"""The plots that every regression's results offer."""


class ResidualPlots:
    """Residual plots."""
