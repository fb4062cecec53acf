"""Front ends of any sizes, made of the Signal operators, and stages of them on any numbers."""

import numpy as np

from aotc.ir import DType, GraphBuilder, State, Tensor, TensorType
from aotc.ops.indexing import Gather
from aotc.ops.movement import Concat, Slice
from aotc.ops.signal.auto_scale import FftAutoScale
from aotc.ops.signal.energy import Energy
from aotc.ops.signal.fft import Irfft, Rfft
from aotc.ops.signal.filter_bank import FilterBank
from aotc.ops.signal.framing import Frame, OverlapAdd
from aotc.ops.signal.logarithm import BandLog
from aotc.ops.signal.noise import Pcan
from aotc.ops.signal.square_root import BandRoot
from aotc.ops.signal.window import ApplyWindow
from tests.support import spectra
from tests.support.bands import as_bytes, random_gains, random_subtraction
from tests.support.graphs import pick


def random_front_end(rng):
    """From samples to features, and sometimes back to samples. Any stage may be an output too."""
    builder, states = GraphBuilder(), []

    def remembering(shape, dtype, step):
        """`step` takes the state, and gives results of which the last is the next state."""
        current = Tensor("kept", TensorType(shape, dtype))
        *results, last = step(current)
        states.append(State(current, last, rng.integers(pick(rng, 1, 999), size=shape).astype(dtype.numpy)))
        return results

    def outputs(op, *inputs):
        return builder.add_node(op, inputs).outputs

    length, batch, count = pick(rng, 16, 32, 60, 64, 128, 512), pick(rng, 1, 1, 1, 2), pick(rng, 1, 1, 3, 7)
    size = pick(rng, length, length * 15 // 16, int(rng.integers(2, length)))
    step, bins, channels = int(rng.integers(1, size)), length // 2 + 1, pick(rng, 1, 5, 8, 13, 32, 40)

    def framed(history):
        joined = builder.add(
            Concat(), history, builder.input("samples", TensorType((batch, count * step), DType.INT16))
        )
        frames = builder.add(Frame(length=size, step=step), joined)
        return frames, builder.add(Slice(starts=(0, count * step), shape=history.shape), joined)

    (frames,) = remembering((batch, size - step), DType.INT16, framed)
    window = Tensor.constant("window", rng.integers(4097, size=size, dtype=np.int16))
    tapered = builder.add(ApplyWindow(shift=pick(rng, 11, 12, 15, 22)), frames, window)
    scaled, bits = outputs(FftAutoScale(microfrontend=pick(rng, True, False)), tapered)
    spectrum = builder.add(Rfft(length=length), scaled)
    start, end = sorted(rng.choice(bins + 1, 2, replace=False).tolist())
    energies = builder.add(Energy(start=start, end=end), spectrum)
    if rng.random() < 0.3:
        zeros = Tensor.constant("zeros", np.zeros((batch, count, 1), np.uint32))
        energies = builder.add(
            Concat(), zeros, builder.add(Slice(starts=(0, 0, 1), shape=(batch, count, bins - 1)), energies)
        )
    distances = np.abs(np.arange(bins) - rng.integers(start, end, (channels, 1)))
    weights = np.maximum(4096 - distances * pick(rng, 300, 1500), 0).astype(np.int16)
    roots = builder.add(BandRoot(), builder.add(FilterBank(), energies, Tensor.constant("bands", weights)), bits)

    def denoised(before):
        rest, noise = outputs(random_subtraction(rng), roots, before)
        return rest, noise, builder.add(Slice(starts=(0, count - 1, 0), shape=before.shape), noise)

    rest, noise = remembering((batch, 1, channels), DType.UINT32, denoised)
    gained = builder.add(Pcan(shift=pick(rng, 0, 6, 6, 20)), rest, noise, Tensor.constant("gains", random_gains(rng)))
    results = [builder.add(BandLog(scale=pick(rng, 64, 1600), shift=pick(rng, 0, 3)), pick(rng, gained, gained, rest))]
    results += [as_bytes(builder, results.pop(), pick(rng, 100, 666))] if rng.random() < 0.5 else []
    results += [each for each in (frames, spectrum, roots, noise, gained) if rng.random() < 0.2]
    if rng.random() < 0.3:
        heard = builder.add(Irfft(), spectrum)
        results += remembering((batch, length - step), DType.INT16, lambda x: outputs(OverlapAdd(step=step), heard, x))
    return builder.finish({f"out{index}": x for index, x in enumerate(results)}, states)


def random_spectrogram(rng):
    """In float, as an exporter writes one inside a model."""
    builder, length = GraphBuilder(), pick(rng, 8, 12, 24, 40, 64, 100, 128, 400)
    size, count, step = (
        pick(rng, length, int(rng.integers(2, length))),
        pick(rng, 1, 3, 6),
        int(rng.integers(1, length)),
    )
    x = builder.input("samples", TensorType((pick(rng, 1, 1, 2), size + count * step), DType.FLOAT32))
    runs = np.add.outer(step * np.arange(count), np.arange(size), dtype=np.int32)
    frames = builder.add(Gather(axis=1), x, Tensor.constant("runs", runs))
    spectrum = spectra.padded_transform(builder, frames, length)
    power, bins = pick(rng, *spectra.POWERS)(builder, spectrum), length // 2 + 1
    weights = spectra.band_weights(rng, pick(rng, 2, 5, 13), bins, max(1, bins // 6), 1, 99).astype(np.float32)
    results = [spectra.mel(builder, power, weights, from_the_left=pick(rng, True, False))]
    results += [each for each in (spectrum, power, builder.add(Irfft(), spectrum)) if rng.random() < 0.3]
    return builder.finish({f"out{index}": x for index, x in enumerate(results)}).without_dead_nodes()
