"""A file for each model family. Importing one registers its models."""

from archbench_zoo.families import elwnet

__all__ = ["elwnet"]
