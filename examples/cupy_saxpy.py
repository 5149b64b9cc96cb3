"""warplens run -- python cupy_saxpy.py"""

import cupy

N = 10_000
saxpy = cupy.ElementwiseKernel("float32 x, float32 y", "float32 z", "z = 2 * x + y", "saxpy")
z = saxpy(cupy.arange(N, dtype="float32"), cupy.ones(N, dtype="float32"))
print(int(z.astype("int64").sum()))
