"""Tests of hypotheses."""

from linstat.inference.hypotheses.comparison import FComparison
from linstat.inference.hypotheses.likelihood_ratio import LRComparison
from linstat.inference.hypotheses.wald import PairwiseTests, TermTests, TTest, WaldTest

__all__ = ["FComparison", "LRComparison", "PairwiseTests", "TTest", "TermTests", "WaldTest"]
