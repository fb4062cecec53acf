"""From a program to a graph: runs each call's converter, and reports all that fail at once."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from aotc.errors import InputError
from aotc.frontend.budget import BudgetedBuilder
from aotc.frontend.composing.elementwise import cast
from aotc.frontend.composing.quantization import quantized_inputs
from aotc.frontend.pt2 import converters as _registered  # noqa: F401
from aotc.frontend.pt2.aliases import Aliases, writes
from aotc.frontend.pt2.converters.assignment import assigned, positions
from aotc.frontend.pt2.converters.spectrum import TAKE_A_PART, convert_complex, has_complex
from aotc.frontend.pt2.layer import TRAINING, Complex, Layer, convert, registered_name, tensor_of
from aotc.frontend.pt2.program import Call, Name, Program
from aotc.frontend.pt2.shapes import dtype_of, input_types
from aotc.ir import Graph, Shape, State, Tensor, TensorType
from aotc.problems import Problems

_POSTPROCESSING = "Export the model without its post-processing, and do that in the firmware."
_CONTROL_FLOW = "Control flow is not supported. Use torch.where, or a Python loop of a fixed length."
_ADVICE = {
    **dict.fromkeys(["torchvision.nms", "nonzero", "topk", "sort", "argsort", "masked_select"], _POSTPROCESSING),
    **{f"higher_order.{name}": _CONTROL_FLOW for name in ("cond", "while_loop", "scan", "map_impl")},
    **dict.fromkeys(["_native_batch_norm_legit", "_native_batch_norm_legit_functional"], TRAINING),
    **dict.fromkeys(["conv3d", "max_pool3d", "avg_pool3d"], "Only one or two spatial axes are supported."),
    "higher_order.wrap_with_autocast": "Export the model without torch.autocast.",
    "fused_moving_avg_obs_fake_quant": "It still has its observers. Call convert_pt2e before the export.",
}
_UNSUPPORTED = "The operator is not supported. Build the layer from others, or try program.run_decompositions()."


def import_program(program: Program, input_shapes: Mapping[str, Shape]) -> Graph:
    types = input_types(program, input_shapes)
    graph = Importer(program, types).graph()
    quantized = quantized_inputs(graph)
    return Importer(program, types | quantized).graph() if quantized else graph


class Importer:
    def __init__(self, program: Program, types: Mapping[str, TensorType]) -> None:
        self.program, self.aliases = program, Aliases(program)
        self.builder, self.problems = BudgetedBuilder(), Problems()
        self.reasons: dict[int, str] = {}  # by the index of the call
        self.values: dict[str, Any] = {name: tensor_of(*weight) for name, weight in program.weights.items()}
        self.values |= {name: self.builder.input(name, type) for name, type in types.items()}
        self._states: dict[str, State] = {}
        for name, initial in self.values.items():
            is_changed = name in self.aliases.written or name in program.updates
            if is_changed and isinstance(initial, Tensor) and initial.data is not None:
                self.values[name] = current = Tensor(initial.name, initial.type)
                self._states[name] = State(current, current, initial.data)
        self._writes: Counter[str] = Counter()  # to each owner of elements
        self._seen: dict[str, int] = {}  # how many of them a view's value has taken in
        self._failed: set[str] = set()  # tensors that are missing for a reason already noted

    def graph(self) -> Graph:
        for index, call in enumerate(self.program.calls):
            if reason := self._problem_with(call):
                self.reasons[index] = reason + (f" It is called in {call.source}." if call.source else "")
                self.problems.add(call.operator, call.layer, self.reasons[index])
            if reason or not self._failed.isdisjoint(call.operands):
                self._failed.update(call.results)
        self.problems.raise_any()
        outputs = {public: self._tensor(name) for public, name in self.program.outputs.items()}
        states = [
            State(state.current, self._tensor(self.program.updates.get(name, name)), state.initial)
            for name, state in self._states.items()
        ]
        return _without_idle_states(self.builder.finish(outputs, states))

    def _problem_with(self, call: Call) -> str | None:
        if registered_name(call) is None:
            return _ADVICE.get(call.operator, _UNSUPPORTED)
        try:
            if self._failed.isdisjoint(call.operands):
                with np.errstate(all="ignore"):  # what is not finite is refused where it matters
                    self._run(call)
        except InputError as error:
            return str(error)
        except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError) as error:
            return f"Its arguments do not fit it ({error}). Check --input-shape, or export the model again."
        return None

    def _run(self, call: Call) -> None:
        results = self._results(call, {key: self._value(each) for key, each in call.arguments.items()})
        results = {name: self._as_declared(call, name, value) for name, value in results.items()}
        if call.subject and writes(call):
            self._write(call, call.subject, results[call.results[0]])
        self.values |= results
        self._seen |= {name: self._writes[self.aliases.owner(name)] for name in results}

    def _layer(self, call: Call) -> Layer:
        return Layer(self.builder, call.layer, registered_name(call) or "")

    def _results(self, call: Call, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """A converter may leave out the last results, such as those that only training reads."""
        results = (convert_complex if has_complex(arguments) else convert)(self._layer(call), arguments)
        return dict(zip(call.results, results if isinstance(results, list) else [results], strict=False))

    def _as_declared(self, call: Call, name: str, value: Any) -> Any:
        if not isinstance(value, Tensor) or (meta := self.program.types.get(name)) is None:
            return value
        lengths = zip(meta.shape, value.shape, strict=False)
        if len(meta.shape) != value.type.rank or any(declared not in (None, found) for declared, found in lengths):
            raise InputError(
                f"It gives the shape {list(value.shape)}, where the archive has {list(meta.shape)}. "
                "Check --input-shape, or export the model again."
            )
        return cast(self._layer(call), value, dtype_of(meta))

    def _value(self, argument: Any) -> Any:
        if isinstance(argument, tuple):
            return tuple(map(self._value, argument))
        if not isinstance(argument, Name):
            return argument
        name = argument.text
        if name not in self.values:
            raise InputError(f"Nothing computes {name!r}. The indices of a pool and a norm's statistics are left out.")
        count = self._writes[owner := self.aliases.owner(name)]
        if name != owner and self._seen.get(name) != count:
            self.values[name], self._seen[name] = self._view(name, self.values[owner]), count
        return self.values[name]

    def _tensor(self, name: str) -> Tensor:
        if isinstance(value := self._value(Name(name)), Complex):
            raise InputError(f"The result {name!r} is complex. {TAKE_A_PART}")
        if not isinstance(value, Tensor):
            raise InputError(f"The result {name!r} is empty or a plain number. Return only tensors with elements.")
        return value

    def _view(self, name: str, whole: Tensor) -> Tensor:
        """What `name` is if its owner is `whole`."""
        for call, result in self.aliases.steps_to(name):
            arguments = {key: whole if key == "x" else self._value(each) for key, each in call.arguments.items()}
            whole = self._results(call, arguments)[result]
        return whole

    def _write(self, call: Call, name: str, value: Tensor | Complex) -> None:
        layer, owner = self._layer(call), self.aliases.owner(name)

        def updated(whole: Tensor, part: Tensor) -> Tensor:
            return assigned(layer, whole, layer.constant(self._view(name, positions(layer, whole))), part)

        whole = self.values[owner]
        if not self.aliases.steps_to(name):
            self.values[owner] = value
        elif isinstance(value, Complex):
            self.values[owner] = Complex(updated(whole.real, value.real), updated(whole.imaginary, value.imaginary))
        elif isinstance(whole, Complex):
            raise InputError("It writes to the parts of a complex tensor. Use the form that does not work in place.")
        else:
            self.values[owner] = updated(whole, value)
        self._writes[owner] += 1


def _without_idle_states(graph: Graph) -> Graph:
    """A buffer that no output depends on, such as a count of batches, is no state."""
    nexts = {state.current: state.next for state in graph.states}
    needed, waiting = set[Tensor](), list(graph.outputs.values())
    while waiting:
        if (x := waiting.pop()) not in needed:
            needed.add(x)
            waiting += graph.producers[x].inputs if x in graph.producers else [nexts.get(x, x)]
    states = tuple(state for state in graph.states if state.current in needed)
    return Graph(graph.inputs, graph.nodes, graph.outputs, states).without_dead_nodes()
