"""Run a GEMM fusion through Triton and cuBLAS, and measure both against float64.

``runner`` is the command's entry point, and ``stage`` that of ``explain --replay``. ``fusion``
turns a fusion into jax code (``jax_source``) and true values (``oracle``). ``replayer`` compiles it
for each side in a ``worker`` process, runs the ``gates``, and has ``conclude`` word the result.
"""
