"""Tests of hypotheses."""

from linstat.inference.hypotheses.wald import PairwiseTests, TermTests, TTest, WaldTest

__all__ = ["PairwiseTests", "TTest", "TermTests", "WaldTest"]
