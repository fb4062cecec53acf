"""Lays out one window's values between the slots `patch` and `patch_end`.

As they are in the input, they lie from `gathered` to that end, so that they can be widened in place.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from aotc.asm import Function, Register, at
from aotc.asm.armv6m import HIGH, load_next
from aotc.asm.thumb import SUFFIXES
from aotc.targets.armv6m.fields import BYTE_ORDER, extract
from aotc.targets.armv6m.frames import add_slot, fetch_high
from aotc.targets.armv6m.products import QUAD, Patch, QuadLoader, scan


def load_narrow(asm: Function, source: Register, size: int) -> list[Register]:
    """A quad of values of so many bytes each."""
    values = asm.take_many("value", QUAD)
    orders = [BYTE_ORDER] if size == 1 else [(0, 1), (2, 3)]
    load_next(asm, source, *(values[order[-1]] for order in orders))
    for order in orders:
        for step, index in enumerate(order):
            extract(asm, values[index], values[order[-1]], step, 8 * size)
    return values


def point_at_input(asm: Function) -> None:
    """Makes the only tap the patch."""
    patch = asm.fetch("taps", "patch")
    asm("ldr", patch, at(patch))
    add_slot(asm, patch, "offset")
    asm.save(patch)
    add_slot(asm, patch, "depth")
    asm.spill(asm.reuse(patch, "patch_end"))


@contextmanager
def each_tap(asm: Function) -> Iterator[Register]:
    """Gives a pointer to the tap's values."""
    with asm.scope():
        offset, taps_end, tap = fetch_high(asm, "offset"), fetch_high(asm, "taps_end"), asm.fetch("taps", "tap")
        with asm.until(tap, taps_end, "taps"):
            load_next(asm, tap, source := asm.take("source"))
            asm("add", source, offset)
            yield source


def gather(asm: Function, unit: int) -> None:
    """Copies the taps' bytes side by side, `unit` at a time."""
    with asm.scope():
        target, depth = asm.fetch("gathered", "target"), asm.fetch("depth")
        with each_tap(asm) as source:
            index, value = asm.take("index"), asm.take("value")
            asm("movs", index, depth)
            with asm.loop("units") as top:
                asm("subs", index, unit)
                asm(f"ldr{SUFFIXES[unit]}", value, at(source, index))
                asm(f"str{SUFFIXES[unit]}", value, at(target, index))
                asm("bne", top)
            asm("adds", target, target, depth)


def gather_thin(asm: Function, unit: int, units: int) -> None:
    with asm.scope():
        target = asm.fetch("gathered", "target")
        with each_tap(asm) as source:
            value = asm.take("value")
            for offset in range(0, units * unit, unit):
                asm(f"ldr{SUFFIXES[unit]}", value, at(source, offset))
                asm(f"str{SUFFIXES[unit]}", value, at(target, offset))
            asm("adds", target, units * unit)


def widen_taps(asm: Function, load: QuadLoader, total: Register, bits: int) -> None:
    """Straight from the input, whose taps must be whole quads."""
    with asm.scope():
        depth, end, target = fetch_high(asm, "depth"), asm.take("tap_end", HIGH), asm.fetch("patch", "target")
        with each_tap(asm) as source:
            asm.move(end, source)
            asm("add", end, depth)
            scan(asm, Patch(load, source, end), total, target, bits, "tap_quads")
