"""The self-test behind ``scripts/gpu-check``: real mismatches on a real GPU, put through logwatch.

``session`` orders the steps. ``capture`` runs ``job`` under XLA's flags, ``analysis`` runs logwatch
on what that left, ``criteria`` says what held, and ``archive`` packs it all.

This process imports only the standard library and runs on Python 3.10. Whatever needs jax or
logwatch's dependencies runs in a child with a time limit, so it can neither hang nor end the test.
"""
