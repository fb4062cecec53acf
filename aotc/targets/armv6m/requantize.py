"""From a sum to a stored output. Each filter's record comes from the stream that also holds the weights."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from aotc.asm import Address, Function, Register, at
from aotc.asm.armv6m import load_next
from aotc.asm.thumb import SUFFIXES
from aotc.ir import Array, DType
from aotc.kernels.contract import Job, require, required
from aotc.kernels.linear import linear_layer
from aotc.kernels.linear_tiles import staircase_in_int32
from aotc.kernels.requantize.division import BEND_SHIFT, FINE_BITS, RECIPROCAL_BITS, Division, find_division
from aotc.kernels.requantize.ladder import Datapath, first_exact
from aotc.kernels.requantize.rungs import Rung
from aotc.kernels.requantize.staircase import Bounds, Staircase
from aotc.ops.fixed_point import Rounding
from aotc.targets.armv6m.frames import add_slot

# Sums are shifted left until the multiplier is under a quarter. The largest keeps the middle products within 32 bits.
_FOUR_PRODUCTS = Datapath(least_shift=2, largest_sum=2**30)
_LADDERS = {
    Rounding.DOUBLE: {Rung.DOUBLE: _FOUR_PRODUCTS},
    Rounding.EVEN: {Rung.ONCE: _FOUR_PRODUCTS, Rung.EVEN: _FOUR_PRODUCTS},
    Rounding.REDUCED: {Rung.REDUCED: Datapath(least_shift=2, largest_sum=2**31 - 1)},
}
_DIVISION_SLOTS = ("to_first_step", "span", "reciprocal", "error", "edge")
# An output's address, or what takes a register for it once there is one to spare.
Destination = Address | Callable[[], Address]


class Output(NamedTuple):
    size: int
    bounds: Bounds | None  # None if they are in the slots `low` and `high`

    @classmethod
    def of(cls, dtype: DType, bounds: Bounds) -> "Output":
        is_immediate = dtype.size == 1 or bounds in (dtype.limits, (0, dtype.limits[1]))
        return cls(dtype.size, bounds if is_immediate else None)

    @property
    def origin(self) -> int:
        """What `store` wants taken off a value, so that one comparison can clamp a byte."""
        return self.bounds[0] if self.bounds and self.size == 1 else 0

    def header(self, bounds: Bounds) -> dict[str, int]:
        return {} if self.bounds else {"low": bounds[0], "high": bounds[1]}


class Form(NamedTuple):
    """All that an epilogue's code depends on."""

    rung: Rung
    output: Output
    record_words: int  # the first is the bias. With no others, the multiplier is in slots.
    shifts_left: bool = True
    has_offset: bool = True
    is_bent: bool = False  # of a division, whose bend is in a slot


@dataclass(frozen=True, eq=False)
class Epilogue:
    form: Form
    columns: Sequence[Array]  # of the records. The first is added to the bias.
    header: dict[str, int] = field(default_factory=dict)
    extra_bytes: int = 0  # beyond what the smallest epilogue stores

    def records(self, bias: Array) -> Array:
        """Words `[filter, i]`."""
        return np.column_stack([bias + self.columns[0], *self.columns[1:]])


def by_division(job: Job) -> Epilogue:
    """Two narrow products, and none for a sum beyond the clamps."""
    layer, stairs = job.shared(linear_layer), job.shared(staircase_in_int32)
    require(layer.geometry.out_height * layer.geometry.out_width > 1, "Several pixels share the larger records.")
    found = required(find_division(stairs), "A division gives the layer's results.")
    form, columns, header = _division(stairs, found)
    return Epilogue(form._replace(record_words=len(columns)), columns, header, extra_bytes=8 * layer.filters)


def uniform_epilogue(stairs: Staircase) -> Epilogue:
    """For `finish`: the fastest one for a staircase of one channel, with all its constants in slots."""
    if not (found := find_division(stairs)):
        return product_epilogue(stairs)
    form, columns, header = _division(stairs, found)
    return Epilogue(
        form, (), header | {slot: int(each[0]) for slot, each in zip(_DIVISION_SLOTS, columns, strict=True)}
    )


def _division(stairs: Staircase, found: Division) -> tuple[Form, Sequence[Array], dict[str, int]]:
    form = Form(Rung.DIVISION, Output.of(stairs.dtype, (stairs.low, stairs.high)), 1, is_bent=found.bend is not None)
    columns = -found.first_step, found.span, found.reciprocal, found.error, found.edge
    return form, columns, {} if found.bend is None else {"bend": found.bend}


def by_product(job: Job) -> Epilogue:
    return product_epilogue(job.shared(staircase_in_int32))


def product_epilogue(stairs: Staircase) -> Epilogue:
    """The high word of a 64-bit product, from products of halves. Double rounding is a nudge before a single one."""
    found = required(first_exact(stairs, _LADDERS[stairs.rounding]), "The sums fit a word once they are scaled.")
    bounds, left, right = (stairs.low, stairs.high), found.left, found.right - 2
    output = Output.of(stairs.dtype, bounds)
    if found.rung is Rung.REDUCED:
        constants = {"shifts": right | left << 8 | found.multiplier}
    else:
        nudge = np.where((found.rung is Rung.DOUBLE) & (left < found.right), 1 << 14 + left, 0)
        constants = {"mantissa": found.multiplier, "shifts": left | right << 8 | nudge << 16}
    has_offset = output.size == 1 or stairs.zero_point != 0
    header = output.header(bounds) | ({"rounding": 2 * (stairs.zero_point - output.origin) + 1} if has_offset else {})
    if stairs.is_per_tensor:
        header |= {name: int(values[0]) for name, values in constants.items()}
    columns = [np.zeros_like(left), *(() if stairs.is_per_tensor else constants.values())]
    shifts_left = found.rung is not Rung.REDUCED or bool(left.any())
    return Epilogue(Form(found.rung, output, len(columns), shifts_left, has_offset), columns, header)


EpilogueFactory = Callable[[Job], Epilogue]
EPILOGUES = (by_division, by_product)


def finish_sums(asm: Function, form: Form, sums: Sequence[Register], stream: Register, out: Register, gap: int) -> None:
    """The sums are in high registers, and lack the bias. Six low registers must be free."""
    for index, total in enumerate(sums):
        with asm.scope():
            x, *record = asm.take_many("record", form.record_words)
            load_next(asm, stream, x := asm.reuse(x, "sum"), *record)
            asm("add", x, total)
            if form.rung is Rung.DIVISION:
                _divide(asm, form, x, record, at(out, index * gap))
            else:
                scale(asm, form, x, record)
                store(asm, form.output, x, at(out, index * gap))


def hold_record(asm: Function, form: Form, stream: Register) -> list[Register]:
    """For `finish`: loads the rest of a record, after its bias. A product's goes to slots, and takes no register."""
    names = _DIVISION_SLOTS[1:] if form.rung is Rung.DIVISION else _product_slots(form)
    if record := [asm.take(name) for name in names[: form.record_words - 1]]:
        load_next(asm, stream, *record)
    if form.rung is Rung.DIVISION:
        return record
    asm.spill(*record)
    return []


def finish(
    asm: Function,
    form: Form,
    x: Register,
    destination: Destination,
    record: Sequence[Register] = (),
    is_filled: bool = False,
) -> None:
    """By a `uniform_epilogue`, or after `hold_record` with the bias added.

    It needs five free registers, or two with a record, and may leave a detour to be placed within reach. A destination
    that `is_filled` has the least output already.
    """
    with asm.scope():
        if form.rung is not Rung.DIVISION:
            scale(asm, form, x)
            store(asm, form.output, x, destination() if callable(destination) else destination)
        elif record:
            _divide(asm, form, x, record, destination, is_held=True, is_filled=is_filled)
        else:
            add_slot(asm, x, _DIVISION_SLOTS[0])
            _divide(asm, form, x, [asm.fetch(slot) for slot in _DIVISION_SLOTS[1:]], destination)


def _divide(
    asm: Function,
    form: Form,
    x: Register,
    record: Sequence[Register],
    destination: Destination,
    is_held: bool = False,
    is_filled: bool = False,
) -> None:
    """A bend takes a free register, and so does a record that `is_held` for further sums."""
    assert form.output.bounds
    span, reciprocal, error, edge = record
    (low, high), scaled, done = form.output.bounds, asm.label(), asm.label()
    asm("cmp", x, span)
    with asm.detour_if("bge" if is_filled else "bhs", back=scaled):
        if not is_filled:
            with asm.skipped_if("bge", taken=0):
                asm("movs", x, low & 255)
                asm("b", scaled)
        asm("movs", x, high & 255)
    if is_filled:
        asm("bhs", done, taken=0.5)
    with asm.running(0.5 if is_filled else 1):
        with asm.scope():
            asm("muls", x, reciprocal)
            guess = asm.take("guess") if is_held else asm.reuse(span, "guess")
            asm("lsrs", guess, x, RECIPROCAL_BITS, note="the level, or one less")
            if form.is_bent:
                asm("subs", guess, guess, lost := asm.fetch("bend"))
                asm("lsrs", lost, guess, BEND_SHIFT)
            asm("muls", guess, error)
            asm("adds", guess, guess, edge)
            if form.is_bent:
                asm("subs", guess, guess, lost)
            asm("lsrs", guess, *([edge] if form.is_bent else [guess, FINE_BITS]))
            asm("adds", x, x, guess)
        asm("lsrs", x, x, RECIPROCAL_BITS)
        asm("adds", x, low + 1 & 255)
        asm.place(scaled)
        asm("strb", x, destination() if callable(destination) else destination)
    if is_filled:
        asm.place(done)


def _product_slots(form: Form) -> tuple[str, ...]:
    return ("shifts",) if form.rung is Rung.REDUCED else ("mantissa", "shifts")


def scale(asm: Function, form: Form, x: Register, record: Sequence[Register] = ()) -> None:
    """By a `product_epilogue`, to what `store` takes. Without a record it needs five free registers."""
    names = _product_slots(form)
    with asm.scope():
        constants = list(map(asm.reuse, record, names) if record else map(asm.fetch, names))
        if form.rung is Rung.REDUCED:
            _two_products(asm, form, x, *constants)
        else:
            _four_products(asm, form.rung, x, *constants)
    if form.has_offset:
        add_slot(asm, x, "rounding")
    else:
        asm("adds", x, 1)
    asm("asrs", x, x, 1)


def _two_products(asm: Function, form: Form, x: Register, shifts: Register) -> None:
    """Gives twice the result, rounded down. The multiplier is the high half of `shifts`."""
    low, factor = asm.take("sum_low"), asm.take("multiplier")
    if form.shifts_left:
        asm("lsrs", factor, shifts, 8)
        asm("lsls", x, factor)
    asm("lsrs", factor, shifts, 16)
    asm("uxth", low, x)
    asm("muls", low, factor)
    asm("lsrs", low, low, 16)
    asm("asrs", x, x, 16)
    asm("muls", x, factor)
    asm("adds", x, x, low)
    asm("asrs", x, shifts)


def _four_products(asm: Function, rung: Rung, x: Register, mantissa: Register, shifts: Register) -> None:
    """Gives twice the result, rounded down. The nudge is the high half of `shifts`, in place."""
    middle, x_low, part = map(asm.take, ("middle", "sum_low", "part"))
    asm("lsls", x, shifts)
    if rung is Rung.EVEN:
        asm("movs", part, x)
        asm("muls", part, mantissa)
        asm.store(part, asm.slot("low_word"))
    asm("sxth", x_low, x)
    asm("uxth", middle, mantissa)
    asm("muls", middle, x_low)
    asm("asrs", middle, middle, 16)
    if rung is Rung.DOUBLE:
        asm("lsrs", part, shifts, 16)
        asm("cmp", x, 0)
        with asm.skipped_if("bge", taken=0.5):
            asm("negs", part, part, note="the nudge, away from zero")
        asm("adds", middle, middle, part)
    asm("subs", x, x, x_low)
    asm("asrs", x, x, 16)
    asm("uxth", part, mantissa)
    asm("muls", part, x)
    asm("adds", middle, middle, part)
    asm("lsrs", mantissa, mantissa, 16)
    asm("muls", x_low, mantissa)
    asm("adds", middle, middle, x_low)
    asm("asrs", middle, middle, 16)
    asm("muls", x, mantissa)
    asm("adds", x, x, middle)
    asm("lsrs", shifts, shifts, 8)
    if rung is Rung.EVEN:
        asm("ldr", part, asm.slot("low_word"))
        asm("cmp", part, 0)
        with asm.skipped_if("bne", taken=1):
            asm("mvns", part, x)
            asm("asrs", part, shifts)
            asm("lsls", part, part, 30)
            asm("lsrs", part, part, 31)
            asm("subs", x, x, part, note="a tie above an even result goes down")
    asm("asrs", x, shifts)


def store(asm: Function, output: Output, x: Register, destination: Address) -> None:
    """Clamps a value, from which the output's `origin` has been taken."""
    with asm.scope():
        if not output.bounds:
            limit(asm, x, "bge", asm.fetch("low"))
            limit(asm, x, "ble", asm.fetch("high"))
        elif output.size == 1:
            _clamp_byte(asm, x, *output.bounds)
        else:
            _saturate_halfword(asm, x, has_relu=output.bounds[0] == 0)
    asm(f"str{SUFFIXES[output.size]}", x, destination)


def limit(asm: Function, x: Register, branch_if_within: str, bound: Register) -> None:
    asm("cmp", x, bound)
    with asm.skipped_if(branch_if_within, taken=1):
        asm.move(x, bound)


def _clamp_byte(asm: Function, x: Register, low: int, high: int) -> None:
    asm("cmp", x, high - low)
    with asm.skipped_if("bls", taken=0.7):
        asm("asrs", sign := asm.take("sign"), x, 31)
        asm("movs", x, high - low)
        asm("bics", x, sign)
    asm("adds", x, low & 255)


def _saturate_halfword(asm: Function, x: Register, has_relu: bool) -> None:
    spare = asm.take("spare")
    if has_relu:
        asm("asrs", spare, x, 31)
        asm("bics", x, spare)
    asm("sxth", spare, x)
    asm("cmp", spare, x)
    with asm.skipped_if("beq", taken=1):
        asm("asrs", spare, x, 31)
        asm.set(x, DType.INT16.limits[1])
        asm("eors", x, spare)
