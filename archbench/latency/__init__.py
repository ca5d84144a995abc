"""Timing several models in turn, and what the samples say."""
