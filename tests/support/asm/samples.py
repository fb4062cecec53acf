"""Finds operands for any row: its signature suggests candidates, and the assembler says which are instructions."""

from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import product

from aotc.asm import SP, Address, Label, Lane, Register, Routine, at, post_increment, register_list, writeback
from aotc.asm.instructions import Instruction, Opcode, Pipe, UndeclaredError
from aotc.asm.operands import Indexing, RegisterList
from aotc.asm.routine import Block, Frequency
from aotc.asm.rv32im import ZERO
from aotc.asm.thumb import CONDITIONS
from tests.support.asm import assembler
from tests.support.asm.machines import Machine, registers

BEHIND, AHEAD = Label(1), Label(2)
_STACK_ARITHMETIC = ("add", "sub", "addi")  # which have short forms for the stack pointer


def routine(isa, *blocks):
    """Of (label, instructions), with no frame."""
    return Routine(isa, "sample", (), "", [Block(Frequency(), label, list(body)) for label, body in blocks], 0)


def row_name(opcode):
    return f"{opcode.mnemonic} {opcode.signature}".strip()


@dataclass(frozen=True, eq=False)
class Sample:
    machine: Machine
    opcode: Opcode
    operands: tuple
    prefix: str = ""

    @cached_property
    def instruction(self):
        return Instruction(self.opcode, self.operands)

    @cached_property
    def text(self):
        *_, (line, _) = routine(self.machine.isa, (BEHIND, [self.instruction])).lines()
        return line

    @property
    def piece(self):
        """With what makes it conditional, or with as many idle instructions as it claims to make so."""
        governed = ""
        if self.opcode.governs:
            is_vector = self.opcode.mnemonic.startswith("v")
            arms = self.opcode.mnemonic.partition(".")[0].lstrip("ivps").ljust(4, "t")[: self.opcode.governs]
            idle = [
                f"vorr{arm} q7, q7, q7" if is_vector else f"mov{'eq' if arm == 't' else 'ne'} r0, r0" for arm in arms
            ]
            governed = "; ".join([*idle, "vorr q7, q7, q7" if is_vector else "mov r0, r0"])
        return self.prefix, self.text, governed

    def with_operands(self, changes):
        return replace(self, operands=tuple(changes.get(place, each) for place, each in enumerate(self.operands)))


def accepted(machine, samples):
    """With their sizes: those that both the builder and the assembler take, as one instruction."""
    samples = [each for each in samples if _is_declared(each)]
    sizes = assembler.sizes(machine, [each.piece for each in samples])
    return {sample: size for sample, size in zip(samples, sizes, strict=True) if size in (2, 4, sample.opcode.size)}


def _is_declared(sample):
    try:
        return bool(sample.instruction)
    except UndeclaredError:
        return False


@cache
def table_forms(machine):
    return forms(machine, machine.rows)


def forms(machine, opcodes):
    """For each row, a sample of each combination of kinds of operands that it has. Most need only a narrow search."""
    found = {opcode: {} for opcode in opcodes}
    for prefix, is_wide in [("", False), *((each, False) for each in machine.prefixes), ("", True)]:
        candidates = [
            Sample(machine, opcode, operands, _prefix(prefix, opcode))
            for opcode in opcodes
            if not found[opcode]
            for operands in product(*(_choices(machine, opcode, n, is_wide) for n in range(len(opcode.signature))))
        ]
        for sample in accepted(machine, candidates):
            found[sample.opcode].setdefault(tuple(_kind(machine, each) for each in sample.operands), sample)
    return {opcode: _meant(machine, list(samples.values())) for opcode, samples in found.items()}


def _prefix(prefix, opcode):
    stem = opcode.mnemonic.partition(".")[0]
    return f"it {stem[-2:] if stem.endswith(CONDITIONS) else 'eq'}" if prefix == "it" else prefix


def _choices(machine, opcode, place, is_wide):
    letter, own = opcode.signature[place], machine.plain[place]
    vector = machine.vectors[place : place + 1]
    names = [own, *vector, *machine.floats[place : place + 1]]
    if is_wide:
        names += [machine.plain[0], SP, *registers("lr" if machine.is_arm else "v0")]
    lanes = [Lane(each, index) for each in machine.vectors[:1] for index in (2, 0) if machine.is_arm]
    lists = [register_list(*each) for each in machine.lists if len(opcode.signature) <= 2]
    immediates = [1, 8, 16, 0, *machine.words]
    addresses = [at(own, opcode.access_bytes if opcode.access_bytes in opcode.offsets else 0)]
    if machine.is_arm:
        steps = [post_increment(own, opcode.access_bytes)] if opcode.steps else []
        indices = [machine.plain[-1], *([] if opcode.offsets else vector)]
        addresses += [*steps, *([] if opcode.offsets else [writeback(own)]), *(at(own, each) for each in indices)]
    return {
        "w": names + lists,
        "r": names + lists + lanes,
        "m": names + lanes,
        "x": [*names, *immediates[:4]],
        "i": immediates,
        "a": addresses,
        "l": [BEHIND, AHEAD],
    }[letter]


def _kind(machine, operand):
    if isinstance(operand, Address):
        return operand.indexing, _kind(machine, operand.offset)
    if operand in (*machine.vectors, *machine.floats):
        return "vector or float"
    return operand if isinstance(operand, Label) else type(operand)


def _meant(machine, samples):
    """An assembler takes a number for a word, and spells a gather like a plain load."""

    def rank(sample):
        address = sample.instruction.address
        is_gather = bool(address) and address.offset in machine.vectors
        return is_gather, sum(isinstance(each, str) for each in sample.operands)

    best = max(map(rank, samples), default=None)
    return [each for each in samples if rank(each) == best]


def variants(form):
    """Its operands changed one at a time, both with a result of its own and with one that replaces an operand."""
    machine, operands = form.machine, form.operands
    scalars = [place for place, each in enumerate(operands) if each in machine.plain]
    is_short = form.opcode.is_narrow or form.opcode.size == 2
    yield form
    if not is_short and any(each in machine.vectors for each in form.instruction.registers):
        return  # no vector instruction has two sizes
    for tied in [[], *([0, place] for place in scalars[1:] if scalars[0] == 0)]:
        start = form.with_operands(dict.fromkeys(tied, operands[0])) if tied else form
        yield start
        for place in range(len(operands)):
            for other in _alternatives(start, place):
                yield start.with_operands(dict.fromkeys(tied if place in tied else [place], other))
    if len(operands) in (2, 3) and isinstance(operands[-1], int) and form.opcode.mnemonic in _STACK_ARITHMETIC:
        for first, number in product((operands[0], SP), machine.numbers):
            yield form.with_operands({0: first, len(operands) - 2: SP, len(operands) - 1: number})


def _alternatives(sample, place):
    machine, opcode, operand = sample.machine, sample.opcode, sample.operands[place]
    match operand:
        case Register() if operand in machine.plain:
            takes_zero = not machine.is_arm and opcode.timing.pipe is Pipe.STORE
            return [*machine.others, *([ZERO] if takes_zero else [])]
        case Register() if operand in machine.floats:
            return machine.other_floats
        case RegisterList():
            return [register_list(*each) for each in machine.lists]
        case Address(base, int(), Indexing.OFFSET | Indexing.POST_INCREMENT):
            offsets = (0, 1, 2, 4, 31, 32, 62, 64, 124, 128, 252, 256, 1020, 1024, -4)
            moved = [replace(operand, base=each, offset=offset) for each in (base, SP) for offset in offsets]
            return moved + [replace(operand, base=each) for each in machine.others]
        case Address(_, offset):
            indexed = [replace(operand, offset=each) for each in machine.others if isinstance(offset, Register)]
            return indexed + [replace(operand, base=each) for each in machine.others]
        case int():
            return machine.numbers
    return []
