"""The CPU's kernels, and the runner that does a whole pass in C."""
