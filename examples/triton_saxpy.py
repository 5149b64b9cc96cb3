"""warplens run -- python triton_saxpy.py"""

import torch
import triton
import triton.language as tl

N = 10_000


@triton.autotune([triton.Config({"BLOCK": 512}), triton.Config({"BLOCK": 1024})], key=["n"])
@triton.jit
def saxpy(x, y, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + i, 2 * tl.load(x + i, mask=i < n) + tl.load(y + i, mask=i < n), mask=i < n)


x, y = torch.arange(N, dtype=torch.float32, device="cuda"), torch.ones(N).cuda()
saxpy[lambda meta: (triton.cdiv(N, meta["BLOCK"]),)](x, y, N)
print(y.long().sum().item())
