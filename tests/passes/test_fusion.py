import pytest

from aotc.passes.fusion import fuse_padding, fuse_tails
from tests.support.passes import assert_rewrites

HEAD = """
input %x: int8[1,4,4,2] {scale=0.5, zero_point=3}
const %w: int8[2,3,3,2] {scale=0.01, zero_point=0} = random(seed=1)
"""
BIAS = "const %b: int32[2] = [100, -200]"
SAME = "padding=((1, 1), (1, 1))"


def test_a_pad_joins_the_padding_of_its_convolution():
    assert_rewrites(
        fuse_padding,
        f"""{HEAD}
        %p = pad(%x, padding=((0, 0), (0, 1), (2, 0), (0, 0))) from "pad"
        %y = conv2d(%p, %w, {SAME}) from "conv"
        output %y""",
        f"""{HEAD}
        %y = conv2d(%x, %w, padding=((1, 2), (3, 1))) from "pad", "conv"
        output %y""",
    )


@pytest.mark.parametrize(
    "attributes", ["padding=((0, 0), (1, 1), (1, 1), (0, 0)), value=0.0", "padding=((1, 0), (1, 1), (1, 1), (0, 0))"]
)
def test_a_pad_with_another_value_or_axis_stays(attributes):
    assert_rewrites(fuse_padding, f"{HEAD} %p = pad(%x, {attributes}) %y = conv2d(%p, %w) output %y")


def test_bias_requantization_activation_and_residual_join_their_producer():
    assert_rewrites(
        fuse_tails,
        f"""{HEAD} {BIAS}
        %s = conv2d(%x, %w, {SAME}) from "conv"
        %t = bias_add(%s, %b) from "conv"
        %q = requantize(%t, scale=2.0) from "conv"
        %a = add(%x, %q, scale=2.5) from "sum"
        %y = relu(%a) from "act"
        output %y""",
        f"""{HEAD} {BIAS}
        %y = conv2d(%x, %w, {SAME}) | bias_add(%b) | requantize(scale=2.0) | add(%x, scale=2.5) | relu()
            from "conv", "sum", "act"
        output %y""",
    )


def test_a_tensor_that_is_read_twice_is_not_fused_away():
    assert_rewrites(
        fuse_tails,
        f"{HEAD} %s = conv2d(%x, %w) %q = requantize(%s, scale=2.0) %y = relu(%q) output %y output %q",
        f"{HEAD} %q = conv2d(%x, %w) | requantize(scale=2.0) %y = relu(%q) output %y output %q",
    )
