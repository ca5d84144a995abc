"""Mean average precision, from arrays. Knows no model."""

from archbench.accuracy.scores import CURVE_POINTS, GRIDS, RESAMPLES, Scores, score

__all__ = ["CURVE_POINTS", "GRIDS", "RESAMPLES", "Scores", "score"]
