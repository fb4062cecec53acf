"""Lays out one window's values in the work area, between the slots `patch` and `patch_end`."""

from collections.abc import Iterator
from contextlib import contextmanager

from aotc.targets.armv6m.thumb1 import BYTE_ORDER, HIGH, WORD, Thumb1
from aotc.targets.armv6m.tiles import scan, telescope
from aotc.targets.assembly import Register
from aotc.targets.thumb import at

UNROLLED_DEPTH = 3  # the most channels that are copied without a loop


def load_bytes(asm: Thumb1, source: Register) -> list[Register]:
    values = asm.take_many("value", WORD)
    word = values[BYTE_ORDER[-1]]
    asm.load_next(source, word)
    for step, byte in enumerate(BYTE_ORDER):
        asm.extract(values[byte], word, step)
    return values


def load_and_telescope(asm: Thumb1, source: Register) -> list[Register]:
    values = load_bytes(asm, source)
    telescope(asm, values)
    return values


def locate(asm: Thumb1, bytes_per_value: int) -> None:
    patch, size = asm.fetch("taps_end", "patch"), asm.fetch("patch_bytes", "patch_end")
    asm("lsls", size, size, bytes_per_value.bit_length() - 1)
    asm("adds", size, size, patch)
    asm.spill(patch, size)


def point_at_input(asm: Thumb1) -> None:
    """Makes the only tap the patch."""
    patch = asm.fetch("taps", "patch")
    asm("ldr", patch, at(patch))
    asm.add_slot(patch, "offset")
    asm.store(patch, "patch")
    asm.add_slot(patch, "patch_bytes")
    asm.spill(asm.reuse(patch, "patch_end"))


@contextmanager
def each_tap(asm: Thumb1) -> Iterator[Register]:
    """Gives a pointer to the tap's values."""
    with asm.scope():
        offset, taps_end, tap = asm.fetch_high("offset"), asm.fetch_high("taps_end"), asm.fetch("taps", "tap")
        with asm.loop() as top:
            source = asm.take("source")
            asm.load_next(tap, source)
            asm("add", source, offset)
            yield source
            asm("cmp", tap, taps_end)
            asm("bne", top)


def gather(asm: Thumb1, unit: int) -> None:
    """Copies the taps' bytes side by side, `unit` at a time."""
    suffix = "" if unit == WORD else "b"
    with asm.scope():
        target, depth = _fetch_bytes(asm, "target"), asm.fetch("depth")
        with each_tap(asm) as source:
            index, value = asm.take("index"), asm.take("value")
            asm("movs", index, depth)
            with asm.loop() as top:
                asm("subs", index, unit)
                asm(f"ldr{suffix}", value, at(source, index))
                asm(f"str{suffix}", value, at(target, index))
                asm("bne", top)
            asm("adds", target, target, depth)


def gather_thin(asm: Thumb1, depth: int) -> None:
    with asm.scope():
        target = _fetch_bytes(asm, "target")
        with each_tap(asm) as source:
            value = asm.take("value")
            for channel in range(depth):
                asm("ldrb", value, at(source, channel))
                asm("strb", value, at(target, channel))
            asm("adds", target, depth)


def scan_bytes(asm: Thumb1, total: Register, widens: bool) -> None:
    with asm.scope():
        end, source = asm.fetch_high("patch_end"), _fetch_bytes(asm, "source")
        scan(asm, load_bytes, source, end, total, asm.fetch("patch", "target") if widens else None)


def widen_taps(asm: Thumb1, total: Register) -> None:
    """Straight from the input, whose taps must be whole words."""
    with asm.scope():
        depth, end, target = asm.fetch_high("depth"), asm.take("tap_end", HIGH), asm.fetch("patch", "target")
        with each_tap(asm) as source:
            asm("mov", end, source)
            asm("add", end, depth)
            scan(asm, load_bytes, source, end, total, target)


def _fetch_bytes(asm: Thumb1, role: str) -> Register:
    """Where gathered bytes start. They end with the patch, so they can be widened in place."""
    start = asm.fetch("patch_end", role)
    with asm.scope():
        asm("subs", start, start, asm.fetch("patch_bytes"))
    return start
