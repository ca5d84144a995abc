"""Timing several models in turn, and what the samples say."""

from archbench.latency.sampler import Sampled, Trial, expected_rounds, sample
from archbench.latency.statistics import summarise

__all__ = ["Sampled", "Trial", "expected_rounds", "sample", "summarise"]
