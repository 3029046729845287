"""Check a whole jitted JAX step against a plain and a wide run of the same program."""
