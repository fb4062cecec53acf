import itertools

from aotc.frontend.text import format_graph, parse
from aotc.kernels.portable.transposing import KERNELS
from aotc.passes.layout import explain_layout, fuse_edge_transposes
from tests.support.kernel_tester import check_kernels

SHAPES = {"1,3,4,5": ["0, 2, 3, 1", "0, 3, 1, 2", "3, 2, 1, 0"], "1,6,3": ["0, 2, 1"], "2,7": ["1, 0"]}
SHAPES["1,6,12,8"] = ["0, 3, 1, 2"]  # enough to be unrolled


def edge_graphs():
    for (shape, permutations), dtype in itertools.product(SHAPES.items(), ["int8", "uint8", "int16"]):
        for permutation in permutations:
            yield f"""aotc 1 input %x: float32[{shape}]
                %q = quantize(%x, scale=0.02, zero_point=5, dtype={dtype}, rounding=even)
                %y = transpose(%q, permutation=({permutation})) output %y"""
            yield f"""aotc 1 input %x: {dtype}[{shape.replace("1,", "2,")}] {{scale=0.02, zero_point=5}}
                %t = transpose(%x, permutation=({permutation})) %y = dequantize(%t) output %y"""


def test_either_edge_is_one_node_that_leaves_no_transpose():
    first, second = (fuse_edge_transposes(parse(text)) for text in itertools.islice(edge_graphs(), 2))
    assert "transpose(%x, permutation=(0, 2, 3, 1)) | quantize(" in format_graph(first)
    assert "transpose(%x, permutation=(0, 2, 3, 1)) | dequantize()" in format_graph(second)
    assert all("as part of" in explain_layout(graph)[0] for graph in (first, second))


def test_the_kernel_equals_the_reference():
    check_kernels(KERNELS, "host", [fuse_edge_transposes(parse(text)) for text in edge_graphs()], cases_per_kernel=34)
