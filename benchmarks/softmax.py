"""A Triton softmax, beside PyTorch's own on the host. Prints "name seconds"."""

import statistics
import timeit

import torch
import triton
import triton.language as tl

ROWS = COLUMNS = 1024


@triton.jit
def softmax(source, target, COLUMNS: tl.constexpr):
    at = tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)
    row = tl.load(source + at)
    powers = tl.exp(row - tl.max(row, axis=0))
    tl.store(target + at, powers / tl.sum(powers, axis=0))


x = torch.randn(ROWS, COLUMNS, device="cuda")
y = torch.empty_like(x)
for name, work in {
    "triton softmax": lambda: softmax[(ROWS,)](x, y, COLUMNS),
    "torch.softmax": lambda: torch.softmax(x, 1),
}.items():
    print(name, statistics.median(timeit.repeat(work, number=1, repeat=11)))
assert torch.allclose(y, torch.softmax(x, 1))
