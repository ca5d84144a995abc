"""Work that other processes do: one on each GPU of this machine, or jobs on Slurm."""
