"""What the depthwise tiles share: a channel's constants, and the filling of an output row under a ReLU."""

from dataclasses import dataclass

from aotc.asm import Function, Register
from aotc.kernels.geometry import Geometry
from aotc.kernels.linear_tiles import WeightFormat
from aotc.targets.rv32im.requantize import Form

_FILLED = 12  # words in a loop's body


@dataclass(frozen=True)
class Record:
    """A channel has its weights, their zero point and its shift in the stream of bytes, and the rest in the words."""

    taps: int
    weights: WeightFormat
    form: Form

    @property
    def weight_bytes(self) -> int:
        return -(-self.taps // 2) if self.weights is WeightFormat.NIBBLES else self.taps

    @property
    def byte_step(self) -> int:
        return self.weight_bytes + (self.weights is WeightFormat.OFFSET_BYTES) + self.form.shift_bytes

    @property
    def word_step(self) -> int:
        return self.form.word_bytes


def filled_words(geometry: Geometry, form: Form) -> int:
    """Of an output row, or 0 if it cannot be filled by words or is too short to gain."""
    words, rest = divmod(geometry.out_width * geometry.out_channels * form.out_bytes, 4)
    return words * (not rest and geometry.channels == geometry.out_channels and words >= _FILLED)


def fill_row(asm: Function, word: Register, row: Register, words: int) -> None:
    def fill(count: int) -> None:
        for _ in range(count):
            asm.stream("sw", word, place)

    with asm.scope():
        asm.move(place := asm.take("place"), row)
        asm.in_batches(words, _FILLED, fill)
        asm.forget(place)
