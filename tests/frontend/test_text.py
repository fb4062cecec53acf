import dataclasses

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from aotc.frontend.text import ParseError, format_graph, looks_like_text, parse, read
from aotc.frontend.text.attributes import format_value, read_value
from aotc.frontend.text.tokens import Cursor
from aotc.ir import DType, GraphBuilder, Quant, Tensor, TensorType
from aotc.ops.fused import Fused
from aotc.ops.tail import Relu
from aotc.ops.window import Layout

CANONICAL = """\
aotc 1

input %x: int8[1,2,2,1] {scale=0.007843138f, zero_point=-1}
state %h: int8[1,2,2,2] {scale=0.1} = 0
const %w: int8[2,1,1,1] {scale=(0.5, 0.25), axis=0} = [3, -4]
const %"conv/b:0": int32[2] = 7

%y = conv2d(%x, %w) | bias_add(%"conv/b:0") | requantize(scale=0.1, rounding=even) from "conv", "relu"
%y~2 = add(%y, %h, scale=0.1)
%p = pad(%y~2, padding=((0, 0), (1, 0), (0, 0), (0, 0)), value=3.0)

next %h = %y~2
output %p
output %y as "features"
"""


def test_canonical_text_prints_as_itself():
    graph = parse(CANONICAL)
    assert format_graph(graph, types=False) == CANONICAL
    assert format_graph(parse(format_graph(graph)), types=False) == CANONICAL
    assert isinstance(graph.nodes[0].op, Fused)
    assert graph.inputs[0].type.scale == float(np.float32(0.007843138))
    assert graph.states[0].next is graph.nodes[1].output
    assert [node.output.name for node in graph.nodes] == ["y", "y", "p"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_comments_line_ends_and_encodings_change_nothing(encoding):
    text = "\ufeff# a comment\n" + CANONICAL.replace("\n", "  # more\r\n").replace(" | ", "\n  | ")
    assert looks_like_text(text.encode(encoding))
    assert not looks_like_text(b"\x08\x09aotc 1")
    assert format_graph(read(text.encode(encoding)), types=False) == CANONICAL


def test_nested_lists_and_random_contents():
    graph = parse("""aotc 1
        const %a: int16[2,2] = [[1, 2], [3, 4]]
        const %b: int32[500] = random(seed=3, low=-2, high=2)
        output %a  output %b""")
    assert graph.outputs["a"].data.tolist() == [[1, 2], [3, 4]]
    assert set(graph.outputs["b"].data.tolist()) == {-2, -1, 0, 1, 2}


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    data=arrays.arrays(
        st.sampled_from([dtype.numpy for dtype in DType]), arrays.array_shapes(min_dims=0, max_dims=3, max_side=6)
    ),
    names=st.tuples(*[st.text(max_size=4)] * 4),
    scale=st.floats(1e-300, 1e300) | st.floats(2.0**-100, 2.0**100, width=32),
)
def test_any_names_numbers_and_contents_survive(data, names, scale):
    builder = GraphBuilder()
    x = builder.input(names[0], TensorType((2,), DType.INT8, Quant((scale, 0.0), (1, 1), 0)))
    y = builder.add(Relu(), x, name=names[1], origins=[names[2]])
    copy = parse(format_graph(builder.finish({names[3]: y, "constant": Tensor.constant(names[0], data)})))
    assert (copy.inputs[0].name, copy.inputs[0].type) == (x.name, x.type)
    assert (copy.outputs[names[3]].name, copy.nodes[0].origins) == (y.name, (names[2],))
    contents = copy.outputs["constant"].data
    assert (contents.dtype, contents.shape, contents.tobytes()) == (data.dtype, data.shape, data.tobytes())


def test_attributes_are_read_by_their_type_hints():
    @dataclasses.dataclass
    class Record:
        pairs: tuple[tuple[str, bool], ...]
        layout: Layout | None
        raw: bytes
        quant: Quant
        limit: float = 0.0

    record = Record((('a"\n', True),), None, b"\0\xff", Quant.per_tensor(0.5), -np.inf)
    assert read_value(Cursor(format_value(record)), Record) == record


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("%y = rellu(%x)", "column 6: Unknown operator 'rellu'. Did you mean 'relu'?"),
        ("%y = relu(%z)", "column 11: '%z' is not defined above."),
        ("%x = relu(%x)", "column 1: '%x' is defined twice."),
        ("%y = relu(%x) : int8[3]", "column 1: '%y' is int8[2], not int8[3]."),
        ("%y = relu(%x) : int8[2] {scale=2}", "is int8[2] {scale=1.0}, not int8[2] {scale=2.0}."),
        ("%y, %z = relu(%x)", "column 1: relu needs 1 name(s)"),
        ("%y = clamp(%x, low=1)", "column 11: clamp needs a value for high."),
        ("%y = concat(%x, axis=1.5)", "column 22: Expected an integer, but found '1.5'."),
        ("%y = clamp(%x, low=1, low=2)", "column 23: low is given twice."),
        ("%y = clamp(%x, low=2, high=1)", "column 6: clamp of int8[2] breaks a rule"),
        ("%y = pad(%x, padding=((1, 2, 3)))", "column 23: Expected 2 values, but found 3."),
        ("%y = relu(%x) | bias_add()", "column 17: After a '|', bias_add takes 1 operand(s)."),
        ("%y = relu(%x", "column 13: Expected ',' or ')', but found the end of the text."),
        ("const %c: int8[2] = [1, 128]", "column 21: A value is outside the range of int8."),
        ("const %c: int8[2] = [1]", "column 21: int8[2] takes 2 values, not 1."),
        ('const %c: int8[2] = base64 "AA=="', "column 21: int8[2] takes 2 bytes, not 1."),
        ("const %c: int8[2] = " + "[" * 5000, "column 23: Expected an integer"),
        ("const %c: int8[0] = 1", "column 11: The shape [0] cannot be used"),
        ("const %c: int8[2] {scale=1, axis=1} = 1", "column 11: int8[2] has no axis 1."),
        ("next %x = %x", "column 6: '%x' is not a state"),
        ("output %x output %x", "column 18: There is already an output called 'x'."),
        ("\x1b[2J", "column 1: Expected input, const, state, next, output or a %name, but found '\\x1b'."),
        ("", "column 1: The model has no outputs."),
    ],
    ids=lambda value: ascii(value[:30]),
)
def test_errors_give_line_and_column(line, message):
    with pytest.raises(ParseError) as raised:
        parse(f"aotc 1\ninput %x: int8[2] {{scale=1}}\n{line}")
    assert str(raised.value).startswith("line 3, ")
    assert message in str(raised.value)


def test_a_version_in_quotes_is_that_version():
    text = CANONICAL.replace("aotc 1", 'aotc "1"')
    assert looks_like_text(text.encode()) and format_graph(parse(text), types=False) == CANONICAL


@pytest.mark.parametrize(
    ("text", "message"),
    [("aotc 2", "Upgrade aotc"), ("aotc 0", "is no version"), ("input %x", "version line 'aotc 1'")],
)
def test_the_version_is_checked(text, message):
    with pytest.raises(ParseError, match=message):
        parse(text)
