"""The faults that logwatch can name, and their simulations."""
