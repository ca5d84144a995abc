import math

from archbench.suite.schema import Train

COSINE_FLOOR = 0.01


def learning_rate(recipe: Train, step: int, per_epoch: int) -> float:
    """The rate for `step`, counted from 0 over the whole training."""
    steps = recipe.epochs * per_epoch
    if recipe.schedule == "exponential":
        decay = recipe.lr_decay ** (step // per_epoch)
    else:
        decay = COSINE_FLOOR + (1 - COSINE_FLOOR) * (1 + math.cos(math.pi * step / steps)) / 2
    return recipe.lr * decay * min(1, (step + 1) / max(1, recipe.warmup * steps))
