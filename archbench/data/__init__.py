"""Datasets: reading folders, the generated `demo` set, letterboxing and augmentation."""
