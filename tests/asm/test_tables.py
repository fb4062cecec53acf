"""Every row of every table, against the assembler, execution and the meter. A new row needs no new test."""

import pytest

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
