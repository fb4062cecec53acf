"""Decides whether numbers are real or stored values, and gives the stored ones."""

import numpy as np

from aotc.errors import InputError
from aotc.ir import Array, DType, Tensor, TensorType

_TOLERATED_CLIPPING = 0.1


def stored_values(array: Array, tensor: Tensor) -> tuple[Array, str | None]:
    """What the input `tensor` is to hold, and what the user should know of how that was reached."""
    type, name = tensor.type, f"The data for {tensor.name!r}"
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} is {array.dtype}, which is not a type of real numbers.")
    if type.dtype is DType.FLOAT32 or array.dtype.name == type.dtype.numpy.name:
        with np.errstate(over="ignore", invalid="ignore"):
            return array.astype(type.dtype.numpy), None
    if not np.isfinite(array).all():
        raise InputError(f"{name} holds NaN or infinity, which {type.dtype} cannot represent.")
    if not type.quant:
        return _plain(array, type, name), None
    return _from_real(array, type, name) if array.dtype.kind == "f" else _from_whole(array, type, name)


def _plain(array: Array, type: TensorType, name: str) -> Array:
    if not _is_whole(array):
        raise InputError(f"{name} holds fractions, and the input is plain {type.dtype}. Give whole numbers.")
    if not _fits(array, type):
        raise InputError(f"{name} is {_extent(array)}, and the input is {type.dtype}. Bring it in range.")
    return array.astype(type.dtype.numpy)


def _from_real(array: Array, type: TensorType, name: str) -> tuple[Array, str | None]:
    """Warns of values that are on another scale than the model's, such as pixels not divided by 255."""
    stored, clipped = _quantize(array, type)
    if clipped <= _TOLERATED_CLIPPING:
        return stored, None
    hint = f" If it is already quantized, give it as {type.dtype}." * (_is_whole(array) and _fits(array, type))
    return stored, f"{name} was clipped: {clipped:.0%} of it lies outside {_real_range(type)}.{hint}"


def _from_whole(array: Array, type: TensorType, name: str) -> tuple[Array, str | None]:
    """Integers of another type than the input's may be either kind of value, so they must make sense as just one."""
    quantized, clipped = _quantize(array, type)
    can_be_real = clipped <= _TOLERATED_CLIPPING
    can_be_stored = array.dtype.itemsize != type.dtype.size and _fits(array, type)  # uint8 is not a way to write int8
    if can_be_stored and (quantized == array).all():
        return quantized, None
    if can_be_real != can_be_stored:
        note = f"{name} was read as {'real' if can_be_real else 'already quantized'} values, since only those fit."
        return quantized if can_be_real else array.astype(type.dtype.numpy), note
    problem = "could be either" if can_be_real else "fits neither"
    raise InputError(
        f"{name} is {_extent(array)}, which {problem} real values ({_real_range(type)}) or stored ones ({type.dtype}). "
        f"Give it as float32 or as {type.dtype}. A CSV or raw file says which in its name, as in x.{type.dtype}.csv."
    )


def _quantize(real: Array, type: TensorType) -> tuple[Array, float]:
    """The stored values, with halves rounded away from zero, and the share that was clipped by more than a step."""
    with np.errstate(over="ignore"):
        steps = real.astype(np.float64) / type.scales
    exact = np.trunc(steps + np.copysign(0.5, steps)) + type.zero_points
    stored = np.clip(exact, *type.dtype.limits)
    return stored.astype(type.dtype.numpy), np.count_nonzero(np.abs(exact - stored) > 1) / real.size


def _is_whole(array: Array) -> bool:
    return array.dtype.kind != "f" or bool((array == np.rint(array)).all())


def _fits(array: Array, type: TensorType) -> bool:
    low, high = type.dtype.limits
    return bool(low <= array.min().item() and array.max().item() <= high)


def _extent(array: Array) -> str:
    return f"{array.dtype.name} from {array.min()} to {array.max()}"


def _real_range(type: TensorType) -> str:
    low, high = ((limit - type.zero_points) * type.scales for limit in type.dtype.limits)
    return f"{low.min():.4g} to {high.max():.4g}"
