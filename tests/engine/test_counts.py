"""Flops, classes and blocks, by the definitions in the manual."""

import pytest
from harness.engine import kernel_ptx

from warplens.ptx.isa import instruction_class


@pytest.mark.parametrize(
    ("instruction", "class_", "flops"),
    [
        ("add.f32 %r1, %r1, %r1", "fp32", {"flops_fp32": 40}),
        ("@%p1 fma.rn.f64 %d1, %d1, %d1, %d1", "fp64", {"flops_fp64": 2 * 10}),
        ("fma.rn.f16x2 %r1, %r1, %r1, %r1", "fp16", {"flops_fp16": 4 * 40}),
        ("fma.rn.bf16 %h1, %h1, %h1, %h1", "fp16", {"flops_fp16": 2 * 40}),
        ("div.rn.f32 %r1, %r1, %r1", "fp32", {}),
        ("max.f32 %r1, %r1, %r1", "fp32", {}),
        ("sqrt.rn.f32 %r1, %r1", "special", {}),
        ("mad.lo.s32 %r1, %r1, %r1, %r1", "integer", {}),
        ("and.pred %p1, %p1, %p1", "predicate", {}),
        ("cvt.rn.f32.s32 %r1, %r1", "conversion", {}),
    ],
)
def test_class_and_flops(engine, instruction, class_, flops):
    result = engine.run(kernel_ptx(f"setp.lt.u32 %p1, %t, 10; {instruction};"), 0, block=40)
    assert instruction_class(result.kernel.kernel.instructions[-2]) == class_
    assert {name: result[name] for name in result.sites if name.startswith("flops")} == flops


def test_only_branches_and_their_targets_split_blocks(engine):
    body = "UNUSED: bar.sync 0; call f; setp.lt.u32 %p1, %t, 32; @%p1 bra END; add.u32 %r1, %t, 1; END:"
    result = engine.run(kernel_ptx(body, before=".func f() { ret; }"), 0, block=64)
    assert sorted(result.sites["block_executions"].values()) == [1, 2, 2, 2]
    assert (result["branches"], result["divergent_branches"], result["barriers"]) == (2, 0, 2)
