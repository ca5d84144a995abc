"""`archbench gate`: the working tree against a git revision. Only its worker processes import torch."""
