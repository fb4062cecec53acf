"""The outer loop of every micro-kernel that the sliding driver calls."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from aotc.kernels.code import Definition, Struct
from aotc.targets.armv6m.thumb1 import Thumb1


@dataclass(frozen=True, kw_only=True, eq=False)
class PixelRun(Struct):
    """What a micro-kernel is told. It keeps each field in a slot of the same name."""

    list_bytes: int  # of the pointers
    depth: int  # the channels of a group
    filters: int  # of a group
    in_step: int  # from one turn to the next
    out_step: int
    rounding: int = 0  # these three are the epilogue's
    mantissa: int = 0
    shifts: int = 0
    patch_bytes: int = 0
    chunk_bytes: int = 0
    correction_bytes: int = 0


class Run(Thumb1):
    """A micro-kernel, with all its arguments in slots, and these besides.

    - `out0`, `out1`...: each lane's first output.
    - `taps`, `taps_end`: the list of the first turn's taps. The work area follows it.
    - `offset`: how far the windows have moved from those taps.
    - `out`: how far the outputs have moved, or with one lane, the output itself.
    """

    def __init__(self, name: str, summary: str, lanes: int = 1, adjacent_slots: Sequence[str] = ()) -> None:
        parameters = (f"const {PixelRun.definition()} *run", "int8_t **list", "int turns", "const int32_t *stream")
        super().__init__(name, parameters, summary)
        for slot in adjacent_slots:
            self.offset_of(slot)
        run, pointers, *others = self.arguments
        self.spill(*others)
        self.copy_to_slots(run, PixelRun)
        end = self.fetch("list_bytes", "taps_end")
        self("adds", end, end, pointers)
        outs = self.take_many("out", lanes) if lanes > 1 else [self.take("out")]
        self.load_next(pointers, *outs)
        self.spill(end, *outs, self.reuse(pointers, "taps"))
        self.clear("offset", *["out"] * (lanes > 1))

    @contextmanager
    def each_turn(self) -> Iterator[None]:
        with self.loop() as top:
            yield
        self.sum_slots("offset", "offset", "in_step")
        self.sum_slots("out", "out", "out_step")
        turns = self.fetch("turns")
        self("subs", turns, 1)
        self.spill(turns)
        self.far_branch("ne", top)

    def finish(self) -> Definition:
        return self.definition([PixelRun.definition()])
