"""Every row of every table, against the assembler, execution and the meter. A new row needs no new test."""

import pytest

from aotc.targets import tuned_kernels
from aotc.targets.cores import TARGETS
from tests.support.asm.effects import wrong_effects
from tests.support.asm.encodings import wrong_branches, wrong_reaches, wrong_sizes
from tests.support.asm.machines import MACHINES
from tests.support.asm.samples import row_name, table_forms
from tests.support.asm.timings import wrong_timings

CHECKS = [wrong_sizes, wrong_reaches, wrong_branches, wrong_effects, wrong_timings]


@pytest.mark.parametrize("check", CHECKS)
@pytest.mark.parametrize("machine", MACHINES.values(), ids=str)
def test_no_row_has(machine, check):
    complaints = [f"{row_name(opcode)}: {complaint}" for opcode, complaint in check(machine, table_forms(machine))]
    assert not complaints, "\n".join(complaints)


def test_the_instruction_set_of_every_tile_is_checked():
    used = {factory.keywords["tile"].isa for target in TARGETS.values() for factory in tuned_kernels(target)}
    assert used == {each.isa for each in MACHINES.values()}
