"""Planning a suite as jobs, running those that the store lacks, and collecting the results."""
