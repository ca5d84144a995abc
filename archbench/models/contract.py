"""What makes a module a detector."""

from typing import Any

import torch

from archbench.errors import MODEL_FAILURES, describe


def why_not_a_detector(model: Any, size: int) -> str | None:
    """Tries `decode` once, since other kinds of model, such as autoencoders, have methods of these names."""
    if not all(callable(getattr(model, name, None)) for name in ("decode", "loss")):
        return "not a detector"
    try:
        with torch.no_grad():
            boxes, scores = model.cpu().eval().decode(model(torch.zeros(1, 3, size, size)))
        shapes = tuple(boxes.shape), tuple(scores.shape)
    except MODEL_FAILURES as error:
        return f"not a detector: `decode` gives no boxes and scores: {describe(error)}"
    if len(shapes[1]) != 3 or shapes[0] != (1, shapes[1][1], 4):
        return f"not a detector: `decode` gives shapes {shapes}, not (1, N, 4) and (1, N, classes)"
    return None
