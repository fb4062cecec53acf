import numpy as np
import pytest

from aotc.frontend.text import parse
from aotc.ir import verify
from aotc.ops.reference import evaluate
from aotc.passes.tables import tabulate

HEADER = """aotc 1
input %x: int8[64,4] {scale=0.05, zero_point=-9}
input %other: int8[64,4] {scale=0.05, zero_point=-9}
const %half: int8[] {scale=0.01, zero_point=0} = 50
const %halves: int8[4] {scale=0.01, zero_point=0} = [50, 50, 50, 50]
const %slopes: int8[4] {scale=0.01, zero_point=0} = [1, 20, 50, 90]
"""

CASES = {
    "a float island": (
        "%a = dequantize(%x); %b = unary(%a, function=sin); %y = quantize(%b, scale=0.01)",
        "table(x)",
    ),
    "swish": ("%s = logistic(%x); %y = mul(%x, %s, scale=0.03)", "table(x)"),
    "swish after a clamp, which the layer before computes for nothing": (
        "%c = clamp(%x, low=-99, high=99); %s = logistic(%c); %y = mul(%c, %s, scale=0.03)",
        "clamp(x) table(c)",
    ),
    "constants with one value": (
        "%a = sub(%half, %x, scale=0.06); %b = mul(%a, %halves, scale=0.02); %y = relu(%b)",
        "table(x)",
    ),
    "a constant for each channel": ("%a = tanh(%x); %y = mul(%a, %slopes, scale=0.01)", "table(x) mul(a,slopes)"),
    "two sources": ("%a = tanh(%x); %y = add(%a, %other, scale=0.1)", "table(x) add(a,other)"),
    "a result that is needed anyway is the next source": (
        "%a = tanh(%x); %b = logistic(%a); %c = add(%a, %other, scale=0.1); %y = add(%b, %c, scale=0.1)",
        "table(x) table(a) add(a,other) add(b,c)",
    ),
    "a dequantize with another reader": (
        "%a = dequantize(%x); %b = unary(%a, function=exp); %m = reduce_max(%a, axes=(1), keep_dims=true);"
        "%y = arithmetic(%b, %m, operation=div)",
        "dequantize(x) table(x) reduce_max(a) arithmetic(b,m)",
    ),
    "a wider result": (
        "%a = dequantize(%x); %b = unary(%a, function=hard_swish); %y = quantize(%b, scale=0.001, dtype=int16)",
        "table(x)",
    ),
    "a reshape within a float chain": (
        "%a = dequantize(%x); %b = unary(%a, function=sin); %c = reshape(%b, shape=(256));"
        "%y = quantize(%c, scale=0.01)",
        "reshape(x) table(x)",
    ),
    "only a clamp": (
        "%a = dequantize(%x); %b = relu(%a); %y = quantize(%b, scale=0.05, zero_point=-9)",
        "clamp(x)",
    ),
    "nothing at all": ("%a = dequantize(%x); %y = quantize(%a, scale=0.05, zero_point=-9)", ""),
    "a lone conversion": ("%y = requantize(%x, scale=0.05, zero_point=119, dtype=uint8)", "requantize(x)"),
}


@pytest.mark.parametrize(("body", "expected"), CASES.values(), ids=CASES)
def test_tabulate(body, expected):
    graph = parse(HEADER + body.replace(";", "\n") + "\noutput %y\n")
    result = tabulate(graph)
    verify(result)
    assert " ".join(f"{node.op.name}({','.join(x.name for x in node.inputs)})" for node in result.nodes) == expected
    x = np.arange(-128, 128, dtype=np.int8).reshape(64, 4)
    np.testing.assert_array_equal(evaluate(result, [x, x[::-1]]), evaluate(graph, [x, x[::-1]]))


def test_a_few_floats_are_not_worth_a_table_but_the_bytes_before_them_are():
    body = (
        "%a = dequantize(%x); %b = arithmetic(%a, %a, operation=mul); %c = quantize(%b, scale=0.1); %y = dequantize(%c)"
    )
    graph = parse(HEADER.replace("64,4", "1,4") + body.replace(";", "\n") + "\noutput %y\n")
    assert [node.op.name for node in tabulate(graph).nodes] == ["table", "dequantize"]


def test_a_table_is_named_after_all_its_layers():
    graph = parse(HEADER + '%s = logistic(%x) from "gate"\n%y = mul(%x, %s, scale=0.03) from "swish"\noutput %y\n')
    assert tabulate(graph).nodes[0].origins == ("gate", "swish")
