"""statsmodels' norm classes. They only name a loss for `linstat.rlm`."""

from dataclasses import dataclass

__all__ = ["HuberT", "TukeyBiweight"]


@dataclass
class HuberT:
    """Huber's loss: quadratic up to `t` scales, and linear beyond."""

    t: float = 1.345


@dataclass
class TukeyBiweight:
    """Tukey's bisquare, which gives no weight beyond `c` scales."""

    c: float = 4.685
