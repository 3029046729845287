"""The types that all parts share: comparisons, blocks, kernels and the reports."""
