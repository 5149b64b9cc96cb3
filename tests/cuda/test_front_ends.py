"""The examples: each gives the right result, and the counts that its source implies."""

import sys

import pytest
from harness.programs import ROOT, profile

pytestmark = pytest.mark.slow

EXAMPLES = ROOT / "examples"
N = 10_000
OFFLOAD = "-foffload-options=nvptx-none=-misa=sm_80"


@pytest.mark.parametrize(
    ("source", "compiler", "flag"),
    [
        ("openacc.c", "gcc", "-fopenacc"),
        ("openacc.f90", "gfortran", "-fopenacc"),
        ("openmp.c", "gcc", "-fopenmp"),
    ],
)
def test_gccs_offloading(build, source, compiler, flag):
    run = profile(
        build(f"../../examples/{source}", "-O2", "-no-pie", flag, OFFLOAD, compiler=compiler)
    )
    assert run.stdout == f"{N * N}\n"
    assert run.report["totals"]["metrics"]["flops_fp32"] == 2 * N


@pytest.mark.parametrize("script", ["cupy_saxpy.py", "cuda_python_saxpy.py"])
def test_python_front_ends(script):
    run = profile(sys.executable, EXAMPLES / script)
    assert run.stdout == f"{N * N}\n"
    metrics = run.metrics("saxpy")
    assert [metrics[m] for m in ("flops_fp32", "global_load_bytes", "global_store_bytes")] == [
        2 * N,
        8 * N,
        4 * N,
    ]


def test_thrust_sorts(build):
    run = profile(build("../../examples/thrust_sort.cu"))
    assert run.stdout == "sorted\n"
    (histogram,) = (k["metrics"] for name, k in run.kernels.items() if "Histogram" in name)
    assert histogram["global_load_bytes"] == 4 * 100_000
