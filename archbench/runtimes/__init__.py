"""The machine that a run uses, and how a model is made ready and called on it."""
