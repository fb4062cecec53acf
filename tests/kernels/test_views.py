import pytest

from aotc.kernels.views import Views
from tests.support.passes import graph_of
from tests.support.running import assert_compiles_exactly

X = "input %x: int8[1,6,2,4] {scale=0.5, zero_point=0}"
PARTS = f"{X} %a = relu(%x) %b = clamp(%x, low=-5, high=9)"


@pytest.mark.parametrize(
    ("text", "computed"),
    [
        (f"{X} %y = reshape(%x, shape=(1, 48)) output %y", []),
        (f"{X} %s = slice(%x, starts=(0, 2, 0, 0), shape=(1, 3, 2, 4)) %y = relu(%s) output %y", ["relu"]),
        (f"{X} %s = slice(%x, starts=(0, 0, 0, 1), shape=(1, 6, 2, 2)) %y = relu(%s) output %y", ["slice", "relu"]),
        (f"{PARTS} %y = concat(%a, %b, axis=1) output %y", ["relu", "clamp"]),
        (f"{PARTS} %y = concat(%a, %b, axis=3) output %y", ["relu", "clamp", "concat"]),
        (f"{X} %a = relu(%x) %y = concat(%a, %a, axis=1) output %y", ["relu", "concat"]),
        (
            "input %x: int8[9] %s = slice(%x, starts=(1), shape=(8)) %y = relu(%s) output %y",
            ["slice", "relu"],
        ),
    ],
    ids=["reshape", "rows", "channels", "joined rows", "joined channels", "one part twice", "misaligned"],
)
def test_a_tensor_is_a_view_where_the_bytes_allow(text, computed):
    graph = graph_of(text)
    assert [node.op.name for node in Views(graph).computed_nodes] == computed
    assert_compiles_exactly(graph, cflags="-O0")
