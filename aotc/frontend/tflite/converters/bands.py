"""TFLite Micro's Signal operators from the energies of a frame's bands to its features."""

from aotc.errors import InputError
from aotc.frontend.tflite.layer import Layer, converts
from aotc.ir import Tensor
from aotc.ops.signal.logarithm import BandLog
from aotc.ops.signal.noise import Pcan, SubtractNoise
from aotc.ops.signal.square_root import BandRoot


@converts("CUSTOM:SignalFilterBankSquareRoot")
def _square_root(layer: Layer) -> Tensor:
    return layer.add(BandRoot(), layer.input(0), layer.reshape(layer.input(1), (1,)))


@converts("CUSTOM:SignalFilterBankSpectralSubtraction")
def _spectral_subtraction(layer: Layer) -> tuple[Tensor, Tensor]:
    channels, floor, clamping = layer.custom_integers("num_channels", "min_signal_remaining", "clamping")
    fraction_bits, extra_bits = layer.custom_integers("spectral_subtraction_bits", "smoothing_bits")
    even, odd = (layer.custom_integers(f"{each}smoothing", f"{each}one_minus_smoothing") for each in ("", "alternate_"))
    if (x := layer.input()).shape != (channels,):
        raise InputError(f"Its input is {x.type}, but its options say {channels} channels. Export the model again.")
    op = SubtractNoise(
        smoothing=(even[0], odd[0]),
        retention=(even[1], odd[1]),
        floor=floor,
        fraction_bits=fraction_bits,
        extra_bits=extra_bits,
        clamping=bool(clamping),
    )
    noise = layer.recall("noise", x.type.with_shape((1, 1, channels)))
    remainder, estimates = layer.add_node(op, layer.reshape(x, noise.shape), noise)
    layer.keep("noise", estimates)
    return layer.reshape(remainder, x.shape), layer.reshape(estimates, x.shape)


@converts("CUSTOM:SignalPCAN")
def _pcan(layer: Layer) -> Tensor:
    (shift,) = layer.custom_integers("snr_shift")
    return layer.add(Pcan(shift=shift), *layer.inputs)


@converts("CUSTOM:SignalFilterBankLog")
def _log(layer: Layer) -> Tensor:
    scale, shift = layer.custom_integers("output_scale", "input_correction_bits")
    return layer.add(BandLog(scale=scale, shift=shift), layer.input())
