"""The CUDA runner: fused kernels, replayed as graphs."""
