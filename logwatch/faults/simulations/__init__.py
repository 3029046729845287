"""The functions that the registry names: each yields hypotheses for a target."""
