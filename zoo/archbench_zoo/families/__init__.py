"""A file for each paper's models. Importing one registers them."""

from archbench_zoo.families import elwnet, ml_yolov3

__all__ = ["elwnet", "ml_yolov3"]
