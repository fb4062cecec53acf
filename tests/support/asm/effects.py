"""Where rows disagree with what their instructions do.

Each instruction runs from random states, and from twins of them that are alike only in what its row says it reads.
"""

import numpy as np

from aotc.asm import SP, Register
from aotc.asm.instructions import MEMORY, Pipe
from aotc.asm.operands import Indexing
from aotc.device.process import scratch_directory
from tests.support.asm.execution import MEMORY_BYTES, PASSED, TRAPPED, Emulator
from tests.support.asm.machines import VECTOR_TYPES

_TRIALS = 12
_BASE = MEMORY_BYTES // 2  # where pointers point
# An instruction may write a part of these and leave the rest, for writes to one thing keep their order.
_PIECEMEAL = ("flags", MEMORY)


def vtype(mode):
    """As the register has it, with tails and masked lanes left to the core."""
    return 0xC0 | (mode.bits // 16).bit_length() << 3 | int(np.log2(mode.registers)) & 7


def wrong_effects(machine, forms):
    samples, rng = [each for samples in forms.values() for each in samples], np.random.default_rng(0)
    with scratch_directory() as work:
        emulator = Emulator(machine, samples, work)
        before = np.stack([_states(emulator, *each, rng) for each in zip(samples, emulator.entries, strict=True)])
        after = emulator.run(before)
    for sample, *states in zip(samples, before, after, strict=True):
        yield from ((sample.opcode, f"{sample.text} {each}") for each in _complaints(emulator, sample, *states))


def _places(names):
    """Helium's d registers are halves of its q registers."""
    return {f"q{int(name[1:]) // 2}" if name[0] == "d" else name for name in names} - {"zero"}


def _accessed(emulator, sample):
    """The bytes of a state that a row says it accesses, if it says."""
    address, nbytes = sample.instruction.address, sample.opcode.access_bytes
    if not address or not nbytes or address.offset in sample.machine.vectors:
        return None
    offset = 4 if isinstance(address.offset, Register) else address.offset * (address.indexing is Indexing.OFFSET)
    start = emulator.places[MEMORY].start + _BASE + offset
    return slice(start, start + nbytes)


def _random_states(emulator, rng):
    """Small numbers are as likely as large ones: they make equal operands, and shifts that leave something."""
    states = emulator.random_states(rng, _TRIALS)
    words = states[: _TRIALS // 2, : emulator.places[MEMORY].start].view("<u4")
    scalars = [place.start // 4 for name, place in emulator.places.items() if place.stop - place.start == 4]
    scalars = scalars[: list(emulator.places).index("pc")]
    words[:, scalars] = rng.integers(0, 3, (len(words), len(scalars)))
    if "p0" in emulator.places:
        emulator.word(states, "p0")[-2:] = 0xFFFF
    if "flags" in emulator.places:
        emulator.word(states, "flags")[:] = rng.permutation([0, 2, 4, 6, 8, 9, 1, 3, 10, 15, 5, 12]) << 28
    if "vtype" in emulator.places:
        emulator.word(states, "vtype")[:] = rng.permutation(np.resize([vtype(each) for each in VECTOR_TYPES], _TRIALS))
        emulator.word(states, "vl")[:] = rng.integers(1, VECTOR_TYPES[0].lanes + 1, _TRIALS)
    return states


def _aim(emulator, sample, states, rng):
    """Keeps accesses within the patch of memory, and jumps within the image."""
    instruction, places = sample.instruction, emulator.places
    emulator.word(states, SP.physical)[:] = emulator.memory + _BASE - 4 * rng.integers(0, 8, _TRIALS)
    if address := instruction.address:
        emulator.word(states, address.base.physical)[:] = emulator.memory + _BASE
        following = sample.operands[sample.operands.index(address) + 1 :]
        for index in (each for each in (address.offset, *following) if isinstance(each, Register)):
            words = states[:, places[index.physical]].view("<u4")
            words[:] = 4 if _accessed(emulator, sample) else 4 * rng.integers(1, 8, words.shape)
    elif sample.opcode.timing.pipe is Pipe.BRANCH and not instruction.target and not instruction.writes:
        for name in instruction.reads:
            emulator.word(states, name)[:] = emulator.taken


def _states(emulator, sample, entry, rng):
    """The states, their twins, and copies in which the first and the last byte of the access differ."""
    states, twins = _random_states(emulator, rng), _random_states(emulator, rng)
    for each in (states, twins):
        _aim(emulator, sample, each, rng)
        emulator.word(each, "pc")[:] = entry
    accessed, altered = _accessed(emulator, sample), states.copy()
    for name in _places(sample.instruction.reads):
        place = accessed if name == MEMORY and accessed else emulator.places[name]
        twins[:, place] = states[:, place]
    if accessed:
        altered[::2, accessed.start] ^= 0xFF
        altered[1::2, accessed.stop - 1] ^= 0xFF
    return np.stack([states, twins, altered])


def _complaints(emulator, sample, before, after):
    instruction, places = sample.instruction, emulator.places
    is_legal = emulator.word(after[0], "pc") != TRAPPED  # not all vector instructions have all widths
    if not is_legal.any():
        yield "is illegal"
        return
    changed, differing = (before ^ after)[:2, is_legal], (after[0] ^ after[1])[is_legal]
    ever_changed, writes = np.bitwise_or.reduce(changed, axis=(0, 1)), _places(instruction.writes)
    if sample.opcode.timing.pipe is not Pipe.BRANCH and (emulator.word(after[0, is_legal], "pc") != PASSED).any():
        yield "branches"
    for name, place in places.items():
        if name not in writes and name != "pc":
            if ever_changed[place].any():
                yield f"writes {name}"
            continue
        results = differing[:, place]
        if name in _PIECEMEAL:  # a bit that neither twin changes may have been left alone
            results = results & (changed[0] | changed[1])[:, place]
        if results.any():
            yield f"reads more than it says, for {name}"
    if (accessed := _accessed(emulator, sample)) and MEMORY in writes:
        stored = np.flatnonzero(ever_changed[places[MEMORY]]) + places[MEMORY].start
        if list(stored) != list(range(accessed.start, accessed.stop)):
            yield f"stores {len(stored)} bytes"
    elif accessed:
        noticed = (after[0] ^ after[2])[:, : places[MEMORY].start].any(axis=1)
        if not (noticed[::2].any() and noticed[1::2].any()):
            yield "loads fewer bytes than it says"
