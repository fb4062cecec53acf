"""TFLite Micro's Signal operators that hold samples from one run to the next. Their buffers become states.

Where the runtime says that an output is not valid, it does not write it. Here it is then the last valid one, or zeros.
"""

import numpy as np

from aotc.errors import InputError
from aotc.frontend.tflite.layer import Layer, converts
from aotc.ir import DType, Tensor, TensorType
from aotc.ops.movement import Concat, Slice
from aotc.ops.plain import Arithmetic, Compare, Maximum, Operation, Relation, Select
from aotc.ops.signal.framing import Frame, OverlapAdd

_COUNTER = TensorType((), DType.INT32)


@converts("CUSTOM:SignalDelay")
def _delay(layer: Layer) -> Tensor:
    (length,), x = _counts(layer, "delay_length", least=0), _samples(layer)
    return _part(layer, _after_history(layer, x, length), 0, x.shape[-1])


@converts("CUSTOM:SignalFramer")
def _framer(layer: Layer) -> tuple[Tensor, Tensor]:
    """Without `prefill`, a frame comes out with the step that completes it, and the first few are missing."""
    (length, step), x = _counts(layer, "frame_size", "frame_step", least=1), _samples(layer)
    (is_prefilled,), (count, rest) = layer.custom_integers("prefill"), divmod(x.shape[-1], step)
    if rest:
        raise InputError(f"Its input of {x.shape[-1]} samples is no multiple of its step, {step}. Change either.")
    if is_prefilled and length < step:
        raise InputError("It cannot prefill frames that are shorter than its step. Export it without prefill.")
    missing = 0 if is_prefilled else (length - 1) // step
    samples = _after_history(layer, x, length - step if is_prefilled else missing * step)
    frames = layer.add(Frame(length=length, step=step), samples)
    if not missing:
        return frames, Tensor.constant("valid", np.array(True))
    wait = layer.recall("wait", _COUNTER, missing)
    layer.keep("wait", layer.add(Maximum(), _less(layer, wait, count), _number(0)))
    indices = Tensor.constant("frames", np.arange(count, dtype=np.int32)[:, None])
    is_whole = layer.add(Compare(relation=Relation.LESS_EQUAL), wait, indices)
    return layer.add(Select(), is_whole, frames, _number(0, DType.INT16)), _is_zero(layer, wait)


@converts("CUSTOM:SignalStacker")
def _stacker(layer: Layer) -> tuple[Tensor, Tensor]:
    """The first frame also stands for those before it. Once the right context is in, every `step`th run is valid."""
    (channels, step), x = _counts(layer, "num_channels", "stacker_step", least=1), _samples(layer)
    left, right = _counts(layer, "stacker_left_context", "stacker_right_context", least=0)
    if x.shape != (channels,) or step > left + right + 1:
        raise InputError(f"It needs a frame of {channels} channels, and a step within its stack. Export it again.")
    stack = x
    if context := left + right:
        layer.context.reserve(context * channels)
        history = layer.recall("history", x.type.with_shape((context, channels)))
        if left:
            calls = layer.recall("started", _COUNTER)
            layer.keep("started", layer.add(Maximum(), calls, _number(1)))
            history = layer.add(Select(), _is_zero(layer, calls), x, history)
        stack = layer.add(Concat(), layer.reshape(history, (context * channels,)), x)
        layer.keep("history", layer.reshape(_part(layer, stack, channels, context * channels), history.shape))
    if step == 1 and not right:
        return stack, Tensor.constant("valid", np.array(True))
    wait = layer.recall("wait", _COUNTER, right)
    is_valid = _is_zero(layer, wait)
    layer.keep("wait", layer.add(Select(), is_valid, _number(step - 1), _less(layer, wait, 1)))
    if step == 1:
        return layer.add(Select(), is_valid, stack, _number(0, DType.INT16)), is_valid
    held = layer.add(Select(), is_valid, stack, layer.recall("held", stack.type))
    layer.keep("held", held)
    return held, is_valid


@converts("CUSTOM:SignalOverlapAdd")
def _overlap_add(layer: Layer) -> Tensor:
    (step,), x = _counts(layer, "frame_step", least=1), layer.input()
    if x.type.rank < 2 or x.shape[-1] < step:
        raise InputError(f"Its input is {x.type}, and not frames of at least its step, {step}. Export it again.")
    *outer, count, length = x.shape
    if length == step:
        return layer.reshape(x, (*outer, count * step))
    tail = layer.recall("tail", x.type.with_shape((*outer, length - step)))
    samples, tail = layer.add_node(OverlapAdd(step=step), x, tail)
    layer.keep("tail", tail)
    return samples


def _counts(layer: Layer, *names: str, least: int) -> list[int]:
    counts = layer.custom_integers(*names)
    for name, count in zip(names, counts, strict=True):
        if not least <= count <= DType.INT32.limits[1]:
            raise InputError(f"Its option {name} cannot be {count}. Export the model again.")
    return counts


def _samples(layer: Layer) -> Tensor:
    if (x := layer.input()).type.dtype is not DType.INT16 or not x.shape:
        raise InputError(f"Its input is {x.type}, and must be int16 samples along its last axis.")
    return x


def _after_history(layer: Layer, x: Tensor, length: int) -> Tensor:
    """With so many of the samples that came before, which start as silence."""
    if not length:
        return x
    history = layer.recall("history", x.type.with_shape((*x.shape[:-1], length)))
    layer.context.reserve(history.type.elements)
    joined = layer.add(Concat(), history, x)
    layer.keep("history", _part(layer, joined, x.shape[-1], length))
    return joined


def _part(layer: Layer, x: Tensor, start: int, length: int) -> Tensor:
    return layer.add(Slice(starts=(0,) * (x.type.rank - 1) + (start,), shape=(*x.shape[:-1], length)), x)


def _number(value: int, dtype: DType = DType.INT32) -> Tensor:
    return Tensor.constant(str(value), np.array(value), dtype=dtype)


def _less(layer: Layer, counter: Tensor, amount: int) -> Tensor:
    return layer.add(Arithmetic(operation=Operation.SUB), counter, _number(amount))


def _is_zero(layer: Layer, counter: Tensor) -> Tensor:
    return layer.add(Compare(relation=Relation.EQUAL), counter, _number(0))
