"""statsmodels' working correlations. They only name one; the fit has the estimates."""

__all__ = ["Autoregressive", "Exchangeable", "Independence", "Unstructured"]


class Independence:
    """No correlation."""


class Exchangeable:
    """One correlation for any two rows of a group."""


class Autoregressive:
    """A correlation that falls with the time between two rows. `grid` makes no difference."""

    def __init__(self, grid: bool | None = None) -> None:
        pass


class Unstructured:
    """A correlation for each pair of times."""
