"""The choice of kernels, memory, threads and the cost model."""
