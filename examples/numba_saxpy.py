"""warplens run -- python numba_saxpy.py"""

import numpy as np
from numba import cuda

N = 10_000


@cuda.jit(lineinfo=True)
def saxpy(x, y):
    i = cuda.grid(1)
    if i < y.size:
        y[i] += np.float32(2) * x[i]


x, y = cuda.to_device(np.arange(N, dtype=np.float32)), cuda.to_device(np.ones(N, dtype=np.float32))
saxpy[-(-N // 256), 256](x, y)
print(int(y.copy_to_host().astype(np.int64).sum()))
