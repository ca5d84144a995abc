"""From what a row names to a module, and to a fingerprint of its code."""
