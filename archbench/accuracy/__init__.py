"""Mean average precision, from arrays. Knows no model."""

from archbench.accuracy.scores import Scores, score

__all__ = ["Scores", "score"]
