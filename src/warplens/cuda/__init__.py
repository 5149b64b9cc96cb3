"""The CUDA device: what the runtime's and the driver's calls mean."""
