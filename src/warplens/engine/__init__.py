"""Runs PTX kernels on the CPU: each warp as LLVM vectors, blocks on all cores."""
