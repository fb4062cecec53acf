import re

import pytest

from aotc.targets.assembly import Function, OutOfRegistersError
from aotc.targets.thumb import SP, THUMB2, VECTOR, at, post_increment


def function(parameters=1):
    return Function(THUMB2, "aotc_example", [f"int p{index}" for index in range(parameters)], "An example.")


def lines(asm):
    return re.findall(r'"(.*)\\n"', asm.definition().source)[1:]


def test_a_function_that_uses_only_scratch_registers_saves_nothing():
    asm = function()
    with asm.loop() as top:
        asm("ldr", asm.take("word"), post_increment(asm.arguments[0], 4))
        asm("bne", top)
    assert lines(asm) == ["1:", "ldr r1, [r0], #4", "bne 1b", "bx lr"]


def test_saves_follow_from_use_and_stack_arguments_from_the_saves():
    asm = function(5)
    with asm.scope():
        _, kept = asm.take_many("value", 2)
        asm.take_many("vector", 5, VECTOR)
        asm("ldr", kept, at(SP, asm.stack_arguments[0]))
        asm("str", kept, at(SP, asm.local()))
    assert lines(asm) == [
        *("push {r4, lr}", "vpush {d8-d9}", "sub sp, sp, #4"),
        *("ldr r4, [sp, #28]", "str r4, [sp]"),
        *("add sp, sp, #4", "vpop {d8-d9}", "pop {r4, pc}"),
    ]
    assert asm.definition().stack_bytes == 28


def test_running_out_of_registers_says_who_holds_them():
    asm = function()
    asm.take_many("sum", 13)
    with pytest.raises(OutOfRegistersError, match=r"no register left for extra: it holds p0, sum0"):
        asm.take("extra")
