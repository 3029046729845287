"""Run a GEMM fusion through Triton and through cuBLAS, and measure each against float64."""
