"""Puts one model before another, as its front end."""

import itertools
import math
from dataclasses import replace

from aotc.errors import InputError
from aotc.ir import Graph, GraphBuilder, Shape, Tensor, TensorType, squeezed
from aotc.ops.loop import Loop, body_of, sequence_of
from aotc.ops.movement import Reinterpret, Reshape, Transpose
from aotc.ops.window import Layout
from aotc.passes.boundary.channels import find_layout
from aotc.passes.boundary.conversions import converted, holds_reals, stored_forms


def chain(front: Graph, model: Graph) -> Graph:
    """The front end's outputs feed the model's inputs in order. Any that are left over come last in the interface.

    If the model takes several times what the front end gives, that runs so many times, on as many of its inputs.
    """
    pairs = list(zip(front.outputs.values(), model.inputs, strict=False))
    if len(counts := {_runs(result, fed, model) for result, fed in pairs}) != 1:
        raise InputError("The model's inputs must each take the same number of the front end's results.")
    (runs,) = counts
    repeated = _repeated(front, runs) if runs > 1 else front
    builder, forms = GraphBuilder(), dict[Tensor, Tensor]()
    for node in repeated.nodes:
        builder.append(node)
    for (result, fed), given in zip(pairs, repeated.outputs.values(), strict=False):
        builder.origins, targets = (fed.name,), stored_forms(model, fed)
        stored = _as_type(builder, given, targets[0].type.with_shape(given.shape))
        forms |= dict.fromkeys(targets, _arranged(builder, stored, fed.shape, _is_transposed(result, fed, model)))
    for node in model.nodes:
        if node.outputs[0] not in forms:
            builder.append(node.reading(forms))
    outputs = {name: forms.get(each, each) for name, each in model.outputs.items()}
    for name, result in list(repeated.outputs.items())[len(pairs) :]:
        outputs[_unused(name, outputs)] = result
    states = (*repeated.states, *(replace(each, next=forms.get(each.next, each.next)) for each in model.states))
    inputs = (*repeated.inputs, *model.inputs[len(pairs) :])
    return replace(model, inputs=inputs, nodes=tuple(builder.nodes), outputs=outputs, states=states)


def _unused(name: str, taken: dict[str, Tensor]) -> str:
    return next(each for each in ("features_" * count + name for count in itertools.count()) if each not in taken)


def _is_transposed(result: Tensor, fed: Tensor, model: Graph) -> bool:
    """Whether the front end gives frames of channels, and the model takes each channel's frames together."""
    given, taken = squeezed(result.shape), squeezed(fed.shape)
    if len(taken) != 2:
        return False
    if taken[0] == taken[1]:
        return given == taken[:1] and fed.type.rank == 3 and find_layout(model, fed, Layout.NHWC) is Layout.NCHW
    return given in (taken[:1], taken[::-1])


def _runs(result: Tensor, fed: Tensor, model: Graph) -> int:
    """A result fills the innermost axes, or a stretch of the one that time runs along."""
    given, taken = squeezed(result.shape), squeezed(fed.shape)
    runs, rest = divmod(fed.type.elements, result.type.elements)
    inner = {math.prod(taken[axis:]) for axis in range(len(taken) + 1)}
    are_frames = len(taken) < 2 or (
        result.type.elements in inner if len(given) < 2 else given[1:] == taken[1 - len(given) :]
    )
    if rest or not (are_frames or _is_transposed(result, fed, model)):
        raise InputError(
            f"The front end gives {result.type}, and the model's input {fed.name!r} is {fed.type}, which is not a "
            "whole number of those. Give the front end that the model was trained with."
        )
    return runs


def _repeated(front: Graph, runs: int) -> Graph:
    """Its inputs and outputs gain an axis of runs after the batch, and its state goes from each run to the next."""

    def batched(type: TensorType) -> TensorType:
        return type if type.shape[:1] == (1,) else type.with_shape((1, *type.shape))

    step, outer = GraphBuilder(), GraphBuilder()
    own = {x: _reshaped(step, step.input(x.name, batched(x.type)), x.shape) for x in front.inputs}
    own |= {state.current: step.input(state.current.name, state.current.type) for state in front.states}
    for node in front.nodes:
        step.append(node.reading(own))
    stacked = [_reshaped(step, own.get(y, y), batched(y.type).shape) for y in front.outputs.values()]
    body = body_of(step.inputs, step.nodes, [*stacked, *(own.get(each.next, each.next) for each in front.states)])
    loop = Loop(steps=runs, sliced=len(front.inputs), carried=len(front.states), body=body)
    sequences = [outer.input(x.name, sequence_of(batched(x.type), runs)) for x in front.inputs]
    operands = [*sequences, *(state.current for state in front.states)]
    results = loop.split_results(outer.add_node(loop, operands, list(front.outputs), ["features"]).outputs)
    states = [replace(state, next=last) for state, last in zip(front.states, results.carried, strict=True)]
    return outer.finish(dict(zip(front.outputs, results.stacked, strict=True)), states)


def _reshaped(builder: GraphBuilder, x: Tensor, shape: Shape) -> Tensor:
    return x if x.shape == shape else builder.add(Reshape(shape=shape), x, name=x.name)


def _arranged(builder: GraphBuilder, x: Tensor, shape: Shape, is_transposed: bool) -> Tensor:
    if is_transposed:
        frames = _reshaped(builder, x, (1, *squeezed(shape)[::-1]))
        x = builder.add(Transpose(permutation=(0, 2, 1)), frames, name=x.name)
    return _reshaped(builder, x, shape)


def _as_type(builder: GraphBuilder, x: Tensor, type: TensorType) -> Tensor:
    """Plain integers are the values that the model stores. Real numbers stay the same real numbers."""
    if x.type == type:
        return x
    if x.type.dtype is type.dtype and x.type.quant is None and type.is_per_tensor:
        return builder.add(Reinterpret(scale=type.scale, zero_point=type.zero_point), x, name=x.name)
    if holds_reals(x.type) and holds_reals(type):
        return converted(builder, x, type)
    raise InputError(
        f"The front end gives {x.type.dtype} and the model takes {type.dtype}, and one of them has no scale to convert "
        "by. Export both with the same type, or with their quantization."
    )
