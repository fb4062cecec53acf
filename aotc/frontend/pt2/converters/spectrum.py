"""Fourier transforms of real signals, and what a model may do with their complex results."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from aotc.errors import InputError
from aotc.frontend.composing.composer import axis_within
from aotc.frontend.composing.movement import padded
from aotc.frontend.composing.spectrum import framed, transformed
from aotc.frontend.pt2.converters.elementwise import apply, times
from aotc.frontend.pt2.converters.movement import pad_ends, stack, transpose
from aotc.frontend.pt2.layer import Complex, Layer, convert, converts
from aotc.ir import Shape, Tensor
from aotc.ops.plain import Operation
from aotc.ops.signal.fft import parts_of

TAKE_A_PART = "Take its abs(), real or imag, or torch.view_as_real of it."
_NORMS = ("backward", "ortho", "forward")  # which divide by these powers of the length's root
# What is linear in `x`, and so works on its parts one at a time.
_LINEAR = frozenset(
    """_unsafe_view alias clone contiguous detach div flatten flip index_select mT mean movedim mul narrow neg permute
    reshape select slice squeeze sum swapaxes t transpose unflatten unsqueeze view.default""".split()  # noqa: SIM905
)


@converts("stft")
def short_time_transform(
    layer: Layer,
    x: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = False,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
) -> Complex | Tensor:
    """`torch.stft` pads the signal itself, and then calls the overload that has no `center`."""
    if center:
        x = pad_ends(layer, x, (n_fft // 2,) * 2, pad_mode)
    if spare := n_fft - (win_length or n_fft):
        layer.builder.allow_constant(n_fft, 4)
        window = window or layer.tensor(np.ones(n_fft - spare))
        window = padded(layer, window, {0: (spare // 2, spare - spare // 2)}, "constant", 0)
    frames = framed(layer, layer.tensor(x), n_fft, hop_length or n_fft // 4, window)
    bins = _transform(layer, frames, n_fft, int(normalized), onesided is not False)
    result = Complex(transpose(layer, bins.real), transpose(layer, bins.imaginary))
    return result if return_complex else as_pairs(layer, result)


@converts("fft_rfft", "fft_fft")
def transform(layer: Layer, x: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None) -> Complex:
    frames = transpose(layer, layer.tensor(x), dim, -1)
    bins = _transform(layer, frames, n or x.shape[dim], _NORMS.index(norm or "backward"), layer.operator == "fft_rfft")
    return Complex(transpose(layer, bins.real, dim, -1), transpose(layer, bins.imaginary, dim, -1))


@converts("_fft_r2c")
def decomposed_transform(layer: Layer, x: Tensor, dim: Shape, normalization: int, onesided: bool) -> Complex:
    if len(dim) != 1:
        raise InputError("Only a transform along one axis is supported.")
    as_called = replace(layer, operator="fft_rfft" if onesided else "fft_fft")
    return transform(as_called, x, dim=axis_within(dim[0], x.type.rank), norm=_NORMS[normalization])


@converts("real", "imag")
def part(layer: Layer, x: Complex | Tensor) -> Tensor:
    return x if isinstance(x, Tensor) else x.real if layer.operator == "real" else x.imaginary


@converts("view_as_real")
def as_pairs(layer: Layer, x: Complex) -> Tensor:
    return stack(layer, [x.real, x.imaginary], -1)


def has_complex(arguments: Mapping[str, Any]) -> bool:
    values = (each for value in arguments.values() for each in (value if isinstance(value, tuple) else [value]))
    return any(isinstance(each, Complex) for each in values)


def convert_complex(layer: Layer, arguments: Mapping[str, Any]) -> Any:
    x, others = arguments.get("x"), {name: value for name, value in arguments.items() if name != "x"}
    if layer.operator == "mul" and not isinstance(x, Complex):
        x, others = others["other"], {"other": x}
    if isinstance(x, Complex) and not has_complex(others) and not others.get("rounding_mode"):
        if layer.operator in ("real", "imag", "view_as_real"):
            return convert(layer, arguments)
        if layer.operator == "abs":
            squares = (apply(layer, "square", each) for each in (x.real, x.imaginary))
            return apply(layer, "sqrt", layer.arithmetic(Operation.ADD, *squares))
        if layer.operator in _LINEAR:
            return Complex(*(convert(layer, {"x": each, **others}) for each in (x.real, x.imaginary)))
    raise InputError(f"It is not supported on a complex tensor. {TAKE_A_PART}")


def _transform(layer: Layer, frames: Tensor, length: int, norm: int, is_one_sided: bool) -> Complex:
    spectra = times(layer, transformed(layer, frames, length, is_one_sided), math.sqrt(length) ** -norm)
    return Complex(*(layer.add(op, spectra) for op in parts_of(spectra.type)))
