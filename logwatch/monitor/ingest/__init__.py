"""Read what is new in each log, and count its comparisons into kernels."""
