import numpy as np
import pytest

from aotc.frontend.text import parse
from aotc.ir import verify
from aotc.ops.reference import evaluate
from aotc.passes.sequences import unwrap_sequences

HEADER = """aotc 1
input %x: int8[1,12,4] {scale=0.05, zero_point=-9}
const %w: int8[4,1,3,4] {scale=(0.01, 0.02, 0.01, 0.03), axis=0} = random(seed=1)
const %tall: int8[4,3,3,4] {scale=0.01} = random(seed=2)
const %b: int32[4] = [100, -100, 5, 0]
const %gain: int8[1,1,1,4] {scale=0.01} = [10, 50, 90, 120]
%image = reshape(%x, shape=(1, 1, 12, 4))
"""
TAIL = "%t = bias_add(%s, %b); %r = requantize(%t, scale=0.3)"
STEPS = (
    "%two = slice(%x, starts=(0, 0, 0), shape=(1, 2, 4));"
    "%s0 = slice(%two, starts=(0, 0, 0), shape=(1, 1, 4)); %s1 = slice(%two, starts=(0, 1, 0), shape=(1, 1, 4))"
)

CASES = {
    "a convolution and a residual": (
        f"%s = conv2d(%image, %w, dilations=(1, 2), padding=((0, 0), (4, 0))); {TAIL};"
        "%q = reshape(%r, shape=(1, 12, 4)); %y = add(%q, %x, scale=0.3)",
        "conv1d bias_add requantize add",
    ),
    "elementwise layers and a pool inside the wrapping": (
        "%p = pad(%image, padding=((0, 0), (0, 0), (1, 1), (0, 0))); %m = mul(%p, %gain, scale=0.05);"
        "%y = max_pool(%m, size=(1, 3), strides=(1, 2))",
        "pad mul max_pool reshape",
    ),
    "a kernel that is taller than the one row": (
        f"%s = conv2d(%image, %tall, padding=((1, 1), (0, 0))); {TAIL}; %y = relu(%r)",
        "reshape conv2d bias_add requantize relu",
    ),
    "accumulators as the output": ("%y = conv2d(%image, %w)", "reshape conv2d"),
    "reshapes that cancel": (
        "%a = reshape(%image, shape=(48)); %c = reshape(%a, shape=(1, 12, 4)); %y = relu(%c)",
        "relu",
    ),
    "upsampling in two steps": (
        "%a = reshape(%x, shape=(1, 12, 1, 4)); %c = tile(%a, repeats=(1, 1, 2, 1));"
        "%d = reshape(%c, shape=(1, 24, 4, 1)); %e = tile(%d, repeats=(1, 1, 1, 3));"
        "%y = reshape(%e, shape=(1, 24, 12))",
        "repeat",
    ),
    "upsampling by slices": (f"{STEPS}; %y = concat(%s0, %s0, %s1, %s1, axis=1)", "slice repeat"),
    "slices in another order": (f"{STEPS}; %y = concat(%s0, %s1, %s0, %s1, axis=1)", "slice slice slice concat"),
    "a tile of a long axis": ("%y = tile(%x, repeats=(1, 2, 1))", "tile"),
    "a broadcast": ("%y = tile(%x, repeats=(2, 1, 1))", "tile"),
}


@pytest.mark.parametrize(("body", "expected"), CASES.values(), ids=CASES)
def test_unwrap_sequences(body, expected):
    graph = parse(HEADER + body.replace(";", "\n") + "\noutput %y\n")
    result = unwrap_sequences(graph)
    verify(result)
    assert " ".join(node.op.name for node in result.nodes) == expected
    x = np.random.default_rng(0).integers(-128, 128, (1, 12, 4), np.int8)
    np.testing.assert_array_equal(evaluate(result, [x])[0], evaluate(graph, [x])[0], strict=True)
