from itertools import combinations
from random import Random

from aotc.asm import Label, Register, at, post_increment
from aotc.asm.helium import HELIUM
from aotc.asm.instructions import Pipe
from aotc.asm.schedule import schedule

CORES, VECTORS = [Register(f"r{n}") for n in range(4)], [Register(f"q{n}") for n in range(6)]
_OPERANDS = {
    **dict.fromkeys("wrmx", CORES + VECTORS),
    "i": [1],
    "a": [form(base, 0) for form in (at, post_increment) for base in CORES],
}
_PLAIN = [each for each in HELIUM.table if each.timing.pipe is not Pipe.BRANCH and not each.governs]
_GOVERNING = [each for each in HELIUM.table if each.governs]
# By pipe first, so that the many rows of vector arithmetic do not crowd out the rest.
_BY_PIPE = [rows for pipe in Pipe if (rows := [each for each in _PLAIN if each.timing.pipe is pipe])]


def random_instruction(rng, rows):
    row = rng.choice(rows)
    return HELIUM.instruction(row.mnemonic, *(rng.choice(_OPERANDS[letter]) for letter in row.signature))


def random_block(rng):
    block = []
    for _ in range(rng.randrange(1, 40)):
        block.append(first := random_instruction(rng, rng.choice([*_BY_PIPE, _GOVERNING])))
        block += [random_instruction(rng, rng.choice(_BY_PIPE)) for _ in range(first.opcode.governs)]
    return block + rng.choice([[], [HELIUM.instruction("bne", Label(1))]])


def test_every_dependence_is_kept():
    rng = Random(0)
    blocks = [random_block(rng) for _ in range(300)]
    orders = [schedule(block) for block in blocks]
    assert sum(order != block for order, block in zip(orders, blocks, strict=True)) > 100
    for block, order in zip(blocks, orders, strict=True):
        assert_is_equivalent(block, order)


def assert_is_equivalent(block, ordered):
    assert sorted(ordered, key=block.index) == block
    for first, second in combinations(block, 2):
        if first.writes & (second.reads | second.writes) or first.reads & second.writes or second.target:
            assert ordered.index(first) < ordered.index(second)
    for index, each in enumerate(block):
        together = block[index : index + 1 + each.opcode.governs]
        assert ordered[ordered.index(each) :][: len(together)] == together


def test_pipes_alternate():
    loads = [HELIUM.instruction("vldrw.u32", each, at(CORES[0])) for each in VECTORS[:2]]
    sums = [HELIUM.instruction("vadd.i32", each, each, each) for each in VECTORS[2:4]]
    assert schedule([*loads, *sums]) == [loads[0], sums[0], loads[1], sums[1]]
