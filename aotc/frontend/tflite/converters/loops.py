"""WHILE, where it counts its steps. TensorFlow spells out with counters how a step reads and writes its sequences."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from aotc.errors import InputError
from aotc.frontend.limits import MAX_ROWS
from aotc.frontend.tflite.conversion import convert, convert_all
from aotc.frontend.tflite.layer import Context, Layer, UnknownValueError, converts
from aotc.frontend.tflite.records import Operator, StoredTensor, Subgraph
from aotc.ir import Array, Graph, Shape, Tensor, TensorType
from aotc.ops.cells import Cell
from aotc.ops.loop import Loop, body_of, step_of, swapping_batch_and_time
from aotc.ops.movement import Reinterpret, Reshape, Slice
from aotc.ops.reference import evaluate
from aotc.quantize.calibration.cells import with_cells
from aotc.quantize.calibration.normal_form import normal_form

_DEPENDS_ON_DATA = (
    "How often it repeats depends on data, and aotc plans all memory and time when it compiles. Loop a fixed number of "
    "times over a fixed length, and mask the steps that should do nothing, as keras.layers.Masking does."
)
_AFFINE = ("ADD", "SUB", "RESHAPE", "EXPAND_DIMS", "PACK", "CONCATENATION")  # two steps tell what they give at any
_STATEFUL = ("ASSIGN_VARIABLE", "READ_VARIABLE", "CALL_ONCE")
_TRIED_STEPS = (1 << 10, 1 << 15, MAX_ROWS + 1)


@dataclass(frozen=True)
class _Progression:
    """Integers that change by the same amount with each step."""

    first: Array
    stride: Array

    def at(self, steps: int | Array) -> Array:
        return np.asarray(self.first + np.asarray(steps) * self.stride).astype(self.first.dtype)

    def is_from(self, first: Shape, stride: int = 0) -> bool:
        """Whether it starts so, and only its first element changes."""
        strides = [stride, *[0] * (len(first) - 1)]
        return self.first.ravel().tolist() == list(first) and self.stride.ravel().tolist() == strides


@converts("WHILE")
def while_loop(layer: Layer) -> list[Tensor]:
    return _While(layer).results()


class _While:
    """A variable is known by the body's input for it. It is a counter, never changes, is stacked or is carried."""

    def __init__(self, layer: Layer) -> None:
        self.layer, self.condition, self.body = layer, _subgraph(layer, "cond"), _subgraph(layer, "body")
        counts = map(len, (layer.operator.outputs, self.condition.inputs, {*self.body.inputs}, self.body.outputs))
        if {*counts, len(self.body.inputs)} != {len(layer.inputs)} or len(self.condition.outputs) != 1:
            raise InputError("Its condition and its body do not have its variables. Export the model again.")
        pairs = zip(self.body.inputs, layer.inputs, strict=True)
        self.initial = {variable: _as_stored(layer, x, variable) for variable, x in pairs}
        self.next = dict(zip(self.body.inputs, self.body.outputs, strict=True))
        self.invariant = {variable: x for variable, x in self.initial.items() if self.next[variable] is variable}
        self.producers = {x: operator for operator in self.body.operators for x in operator.outputs}
        self.counters = {variable: found for variable in self.initial if (found := self._counter(variable))}

    def results(self) -> list[Tensor]:
        layer = self.layer
        if not self.steps:
            return list(self.initial.values())
        found = {v: Tensor.constant(layer.name, each.at(self.steps)) for v, each in self.counters.items()}
        found |= self.invariant
        items = {v: item for v in self.initial if v not in found and (item := self._stacked_item(v))}
        carried = [v for v in self.initial if v not in found and v not in items]
        found |= self._loop(items, carried) if items or carried else {}
        return [found[variable] for variable in self.initial]

    @cached_property
    def steps(self) -> int:
        """The condition is tried on many steps at once."""
        for count in _TRIED_STEPS:
            context = self.layer.context.inner()
            for stored, variable in zip(self.condition.inputs, self.body.inputs, strict=True):
                x = self.initial[variable]
                if variable in self.counters:
                    context.tensors[stored] = context.builder.input(x.name, x.type.with_shape((count,)))
                else:
                    context.tensors[stored] = x if variable in self.invariant else Tensor(x.name, x.type)
            (goes_on,) = _computed(context, self.condition, self.condition.outputs)
            graph = body_of(context.builder.inputs, context.builder.nodes, [goes_on])
            operands = [x for x in graph.uses if not x.is_constant and x not in graph.producers]
            if not {*operands} <= {*graph.inputs} or not all(node.op.elementwise for node in graph.nodes):
                raise InputError(_DEPENDS_ON_DATA)
            (answers,) = evaluate(graph, [each.at(np.arange(count)).ravel() for each in self.counters.values()])
            if not answers.all():
                return int(answers.argmin())
        raise InputError(f"It repeats more than {MAX_ROWS:,} times, or for ever. Give it fewer steps.")

    def _loop(self, items: dict[StoredTensor, StoredTensor], carried: list[StoredTensor]) -> dict[StoredTensor, Tensor]:
        """Adds the loop, and returns the last values of what it stacks and carries."""
        layer, context = self.layer, self.layer.context.inner(self.steps)
        inside, builder = Layer(context, layer.operator, layer.name), context.builder
        wanted = [*items.values(), *(self.next[variable] for variable in carried)]
        reads = {each.outputs[0]: x for each in self.body.operators if (x := self._sequence_read_by(each))}
        used = {*wanted, *(x for each in _needed(self.body, wanted, reads) for x in each.inputs)}
        for variable, counter in self.counters.items():
            values = counter.at(np.arange(self.steps).reshape(-1, *[1] * counter.first.ndim))
            reads[variable] = Tensor.constant(layer.name, values)
        sequences = []
        for stored, x in ((stored, x) for stored, x in reads.items() if stored in used):
            sequences.append(sequence := _swapped(layer, x if x.shape[1:] else layer.reshape(x, (self.steps, 1))))
            step = inside.reshape(builder.input(x.name, step_of(sequence.type)), x.shape[1:])
            context.tensors[stored] = _as_stored(inside, step, stored)
        passed = [*carried, *(v for v, x in self.invariant.items() if v in used and not x.is_constant)]
        context.tensors |= {v: builder.input(self.initial[v].name, self.initial[v].type) for v in passed}
        context.tensors |= {v: x for v, x in self.invariant.items() if x.is_constant}

        computed = _computed(context, self.body, wanted)
        stacked = [inside.reshape(x, self._step_shape(v, x)) for v, x in zip(items, computed, strict=False)]
        nexts = {v: _as_stored(inside, x, v) for v, x in zip(carried, computed[len(items) :], strict=True)}
        if any(x.type != self.initial[variable].type for variable, x in nexts.items()):
            raise InputError("A variable changes its shape from one step to the next. Give it a fixed size.")

        # Keras keeps the last output in a list of one item, beside the state that it equals.
        states = {x: variable for variable, x in nexts.items() if variable in used}
        twins = {
            v: states[source]
            for v, x in nexts.items()
            if v not in used and (source := _unreshaped(context, x)) in states
        }
        passed, nexts = [v for v in passed if v not in twins], {v: x for v, x in nexts.items() if v not in twins}
        inputs = [*builder.inputs[: len(sequences)], *(context.tensors[variable] for variable in passed)]
        body = _with_cell(body_of(inputs, builder.nodes, [*stacked, *nexts.values()]))
        loop = Loop(steps=self.steps, sliced=len(sequences), carried=len(nexts), body=body)
        operands, names = [*sequences, *(self.initial[v] for v in passed)], [layer.name] * len(body.outputs)
        outputs = layer.context.builder.add_node(loop, operands, names, [layer.name]).outputs
        found = dict(zip([*items, *nexts], outputs, strict=True))
        found |= {v: _swapped(layer, found[v]) for v in items} | {v: found[twin] for v, twin in twins.items()}
        return {variable: layer.reshape(x, self.initial[variable].shape) for variable, x in found.items()}

    def _step_shape(self, variable: StoredTensor, item: Tensor) -> Shape:
        if item.shape != (1, *self.initial[variable].shape[1:]):
            raise InputError(
                f"It writes {item.type} to a list of {self.initial[variable].type}. Give that a fixed size."
            )
        return item.shape[1:] or (1,)

    def _counter(self, variable: StoredTensor) -> _Progression | None:
        first, operator = self.initial[variable], self.producers.get(self.next[variable])
        if first.data is None or not _is_index(first.type) or first.data.size > 1:
            return None
        if not operator or operator.code not in ("ADD", "SUB") or len(operator.inputs) != 2:
            return None
        a, b = operator.inputs[:: -1 if operator.code == "ADD" and operator.inputs[1] is variable else 1]
        is_plain = all(option.is_default for name, option in operator.options.items() if "activation" in name)
        if a is not variable or not (b and b.is_constant and b.data.size == 1 and is_plain):
            return None
        return _Progression(first.data, b.data.reshape(first.shape) * (1 if operator.code == "ADD" else -1))

    @cached_property
    def _indices(self) -> list[Context]:
        """What the body computes from its counters alone, at its first step and at its second."""
        contexts = [self.layer.context.inner() for _ in range(2)]
        for step, context in enumerate(contexts):
            context.tensors = {v: Tensor.constant(v.name, each.at(step)) for v, each in self.counters.items()}
            context.tensors |= {v: x for v, x in self.invariant.items() if x.is_constant and _is_index(x.type)}
            for operator in self.body.operators:
                are_known = all(x and (x in context.tensors or x.is_constant) for x in operator.inputs)
                if operator.code in _AFFINE and are_known and operator.input_element(0) in ("int32", "int64"):
                    convert(context.layer(operator))
        return contexts

    def _index(self, stored: StoredTensor | None) -> _Progression | None:
        if not (stored and (stored.is_constant or stored in self._indices[0].tensors)):
            return None
        first, second = (context.tensor(stored).value.data for context in self._indices)
        return _Progression(first, second - first) if first.dtype.kind == "i" else None

    def _is_index_from(self, stored: StoredTensor | None, first: Shape, stride: int = 0) -> bool:
        return bool((index := self._index(stored)) and index.is_from(first, stride))

    def _sequence_read_by(self, operator: Operator) -> Tensor | None:
        """All the items that a GATHER picks in turn, if they are evenly spaced in a list that never changes."""
        if operator.code != "GATHER" or (len(operator.inputs), len(operator.outputs)) != (2, 1):
            return None
        source, index = operator.inputs[0], self._index(operator.inputs[1])
        x = self.invariant.get(source) if source else None
        if not (x and x.shape and index and not index.first.ndim and index.stride) or _has_options(operator):
            return None
        first, stride = int(index.first), int(index.stride)
        if not all(0 <= each < x.shape[0] for each in (first, first + (self.steps - 1) * stride)):
            raise InputError("It reads beyond the end of a sequence. Keep to the length that it was exported with.")
        if (first, stride, self.steps) == (0, 1, x.shape[0]):
            return x
        others = len(x.shape) - 1
        pick = Slice(starts=(first, *[0] * others), shape=(self.steps, *x.shape[1:]), steps=(stride, *[1] * others))
        return self.layer.add(pick, x)

    def _stacked_item(self, variable: StoredTensor) -> StoredTensor | None:
        """What each step writes at its own place in a list that nothing reads."""
        operator, shape = self.producers.get(self.next[variable]), self.initial[variable].shape
        if not operator or len(operator.inputs) != 3 or shape[:1] != (self.steps,) or _has_options(operator):
            return None
        zeros, rests = (0,) * (len(shape) - 1), (-1,) * (len(shape) - 1)
        readers = [each for each in self.body.operators if {variable, self.next[variable]} & {*each.inputs}]
        if variable in self.body.outputs or self.body.outputs.count(self.next[variable]) > 1:
            return None
        if operator.code == "DYNAMIC_UPDATE_SLICE" and readers == [operator] and operator.inputs[0] is variable:
            return operator.inputs[1] if self._is_index_from(operator.inputs[2], (0, *zeros), 1) else None
        before, _, after = (self.producers.get(x) if x else None for x in operator.inputs)
        if operator.code != "CONCATENATION" or not (before and after) or {*readers} != {before, after}:
            return None
        if any(each.code != "SLICE" or len(each.inputs) != 3 or each.inputs[0] is not variable for each in readers):
            return None
        are_around = (
            self._is_index_from(before.inputs[1], (0, *zeros))
            and self._is_index_from(before.inputs[2], (0, *rests), 1)
            and self._is_index_from(after.inputs[1], (1, *zeros), 1)
            and self._is_index_from(after.inputs[2], (-1, *rests))
        )
        return operator.inputs[1] if are_around else None


def _subgraph(layer: Layer, role: str) -> Subgraph:
    index, subgraphs = int(layer.option(f"{role}_subgraph_index")), layer.context.model.subgraphs
    if not 0 < index < len(subgraphs):
        raise InputError("Its condition or its body is missing. Export the model again.")
    for operator in subgraphs[index].operators:
        if operator.code in _STATEFUL or any(x and x.is_variable for x in operator.inputs):
            raise InputError("It uses a variable inside its steps. Read that before the loop, and assign it after.")
    return subgraphs[index]


def _needed(subgraph: Subgraph, wanted: Iterable[StoredTensor], known: Iterable[StoredTensor]) -> list[Operator]:
    missing, known, found = set[StoredTensor | None](wanted), set(known), []
    for operator in reversed(subgraph.operators):
        if any(x in missing and x not in known for x in operator.outputs):
            missing.update(operator.inputs)
            found.append(operator)
    return found[::-1]


def _computed(context: Context, subgraph: Subgraph, wanted: Sequence[StoredTensor]) -> list[Tensor]:
    if not convert_all(map(context.layer, _needed(subgraph, wanted, context.tensors))):
        raise UnknownValueError("A layer in it cannot be compiled.")
    return list(map(context.tensor, wanted))


def _with_cell(body: Graph) -> Graph:
    """Keras spells a step out in a dozen small operators. A cell does their work in one kernel."""
    if any(x.type.quant for x in body.uses):
        return body
    found = with_cells(normal_form(body))
    return found if any(isinstance(node.op, Cell) for node in found.nodes) else body


def _has_options(operator: Operator) -> bool:
    return not all(option.is_default for option in operator.options.values())


def _is_index(type: TensorType) -> bool:
    return type.dtype.is_integer and not type.quant


def _as_stored(layer: Layer, x: Tensor, stored: StoredTensor) -> Tensor:
    """The runtimes copy variables as bytes."""
    quant = stored.quant
    if quant is None or quant == x.type.quant or quant.axis is not None or x.type.scales.size > 1:
        return x
    return layer.add(Reinterpret(scale=quant.scale, zero_point=quant.zero_point), x)


def _swapped(layer: Layer, x: Tensor) -> Tensor:
    """Between time first, as in a list, and the batch first."""
    return layer.add(swapping_batch_and_time(x.shape), x)


def _unreshaped(context: Context, x: Tensor) -> Tensor:
    producer = context.builder.producers.get(x)
    return producer.inputs[0] if producer and type(producer.op) is Reshape else x
