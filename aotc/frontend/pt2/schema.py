"""The parts of PyTorch's schema that aotc reads. A union is a JSON object with one key, which names the choice."""

from typing import Any

from msgspec import Struct

MAJOR, MINOR = 8, 20  # only a new major version breaks a reader
STRIDED = 7  # the layout of any tensor that is not sparse
SCALAR_TYPES = {
    1: "uint8",
    2: "int8",
    3: "int16",
    4: "int32",
    5: "int64",
    6: "float16",
    7: "float32",
    8: "float64",
    9: "complex32",
    10: "complex64",
    11: "complex128",
    12: "bool",
    13: "bfloat16",
    28: "uint16",
}

Choice = dict[str, Any]


class Expression(Struct):
    expr_str: str  # as SymPy's srepr writes it
    hint: dict[str, int] | None = None


class Length(Struct):
    as_int: int | None = None
    as_expr: Expression | None = None

    @property
    def example(self) -> int | None:
        """What it was for the inputs that the model was exported with."""
        return (self.as_expr.hint or {}).get("as_int") if self.as_expr else self.as_int


class TensorMeta(Struct):
    dtype: int
    sizes: list[Length]
    strides: list[Length]
    storage_offset: Length
    layout: int = STRIDED

    @property
    def dtype_name(self) -> str:
        return SCALAR_TYPES.get(self.dtype, "of an unknown type")

    @property
    def shape(self) -> tuple[int | None, ...]:
        """None for a length that is left open."""
        return tuple(each.as_int for each in self.sizes)


class NamedArgument(Struct):
    name: str
    arg: Choice


class Node(Struct):
    target: str
    inputs: list[NamedArgument]
    outputs: list[Choice]
    metadata: dict[str, str] = {}
    name: str | None = None


class Graph(Struct):
    inputs: list[Choice]
    outputs: list[Choice]
    nodes: list[Node]
    tensor_values: dict[str, TensorMeta]


class Signature(Struct):
    input_specs: list[dict[str, Choice]]
    output_specs: list[dict[str, Choice]]


class CallSignature(Struct):
    out_spec: str


class ModuleCall(Struct):
    fqn: str
    signature: CallSignature | None = None


class GraphModule(Struct):
    graph: Graph
    signature: Signature
    module_call_graph: list[ModuleCall] = []


class Tree(Struct):
    """How the model's results are nested."""

    type: str | None
    context: Any
    children_spec: list["Tree"]


class Bounds(Struct):
    min_val: int | None
    max_val: int | None


class Version(Struct):
    major: int
    minor: int


class Versioned(Struct):
    schema_version: Version


class ExportedProgram(Versioned):
    graph_module: GraphModule
    range_constraints: dict[str, Bounds]


class Payload(Struct):
    path_name: str
    use_pickle: bool
    tensor_meta: TensorMeta | None


class Payloads(Struct):
    config: dict[str, Payload]
