"""Keep the verdicts of the watcher's kernels up to date."""
