from aotc.passes.broadcasts import defer_broadcasts
from tests.support.passes import assert_rewrites

INPUTS = "input %x: int8[1,4,3] {scale=0.1}  input %gate: int8[1,1,3] {scale=0.1}"


def test_an_operator_that_broadcasts_needs_no_tile():
    assert_rewrites(
        defer_broadcasts,
        f"{INPUTS}  %t = tile(%gate, repeats=(1, 4, 1))  %y = mul(%x, %t, scale=0.5)  output %y",
        f"{INPUTS}  %y = mul(%x, %gate, scale=0.5)  output %y",
    )


def test_a_function_is_computed_before_it_is_repeated():
    assert_rewrites(
        defer_broadcasts,
        f"{INPUTS}  %t = tile(%gate, repeats=(1, 4, 1))  %y = relu(%t)  output %y",
        f"{INPUTS}  %y = relu(%gate)  %y~2 = tile(%y, repeats=(1, 4, 1))  output %y~2",
    )


def test_a_tile_that_is_no_broadcast_stays():
    assert_rewrites(defer_broadcasts, f"{INPUTS}  %t = tile(%x, repeats=(1, 2, 1))  %y = relu(%t)  output %y")
