"""The checks of the tables can fail: each of these wrong rows is caught."""

from dataclasses import replace

import pytest

from aotc.asm.instructions import MEMORY, Pipe, Timing
from tests.support.asm.effects import wrong_effects
from tests.support.asm.encodings import wrong_branches, wrong_reaches, wrong_sizes
from tests.support.asm.machines import MACHINES
from tests.support.asm.samples import forms
from tests.support.asm.timings import wrong_timings

# A row's mnemonic and number of operands, what is changed in it, and a part of the complaint.
MUTANTS = {
    ("armv6m", wrong_effects): [
        ("muls", 2, {"writes": ()}, "writes flags"),
        ("muls", 2, {"signature": "wr"}, "reads more"),
        ("adcs", 2, {"reads": ()}, "reads more"),
        ("bne", 1, {"reads": ()}, "reads more than it says, for pc"),
        ("push", 1, {"writes": (MEMORY,)}, "writes sp"),
        ("ldmia", 2, {"signature": "ar"}, "writes r4"),
    ],
    ("armv7em", wrong_effects): [
        ("umull", 4, {"signature": "wrrr"}, "writes r3"),
        ("smlald", 4, {"signature": "mwrr"}, "reads more"),
        ("movt", 2, {"signature": "wi"}, "reads more"),
        ("ssub8", 3, {"writes": ()}, "writes ge"),
        ("sel", 3, {"reads": ()}, "reads more"),
        ("cmp", 2, {"writes": ()}, "writes flags"),
        ("ldr", 2, {"reads": ()}, "reads more"),
        ("ldrh", 2, {"access_bytes": 1}, "reads more"),
        ("ldrh", 2, {"access_bytes": 4}, "loads fewer"),
        ("str", 2, {"writes": ()}, "writes memory"),
        ("strh", 2, {"access_bytes": 4}, "stores 2 bytes"),
        ("b", 1, {"timing": Timing(Pipe.ALU)}, "branches"),
    ],
    ("helium", wrong_effects): [
        ("vqmovnb.s16", 2, {"signature": "wr"}, "reads more"),
        ("vmladava.s8", 3, {"signature": "wrr"}, "reads more"),
        ("vctp.8", 1, {"writes": ()}, "writes p0"),
        ("vldrbt.u8", 2, {"reads": (MEMORY,)}, "reads more"),
        ("vstrbt.8", 2, {"reads": ()}, "reads more"),
        ("vstrb.32", 2, {"access_bytes": 16}, "stores 4 bytes"),
        ("le", 2, {"signature": "rl"}, "writes lr"),
    ],
    ("rv32im", wrong_effects): [
        ("add", 3, {"signature": "wrw"}, "reads more"),
        ("lw", 2, {"signature": "ra"}, "writes"),
    ],
    ("vfp", wrong_effects): [
        ("vadd.f32", 3, {"signature": "rrr"}, "writes s1"),
        ("vcmp.f32", 2, {"writes": ()}, "writes fpscr"),
        ("vmrs", 0, {"reads": ()}, "reads more than it says, for flags"),
        ("vmovgt.f32", 2, {"signature": "wr"}, "reads more"),
        ("vldr", 2, {"access_bytes": 8}, "loads fewer"),
        ("vldr", 2, {"takes_index": True}, "r6] reads more"),
        ("vpop", 1, {"writes": ()}, "writes sp"),
    ],
    ("helium_float", wrong_effects): [
        ("vfma.f32", 3, {"signature": "wrr"}, "reads more"),
        ("vcmpgt.f32", 2, {"writes": ()}, "writes p0"),
        ("vpsel", 3, {"reads": ()}, "reads more"),
    ],
    ("rv32f", wrong_effects): [
        ("fmadd.s", 4, {"signature": "wrrw"}, "reads more"),
        ("flt.s", 3, {"signature": "rrr"}, "writes a1"),
        ("flw", 2, {"signature": "ra"}, "writes fa1"),
    ],
    ("zve32x", wrong_effects): [
        ("vwmacc.vx", 3, {"signature": "wrr"}, "reads more"),
        ("vsmul.vv", 3, {"reads": ("vl", "vtype")}, "reads more"),
        ("vadd.vv", 3, {"reads": ("vl",)}, "reads more"),
        ("vse8.v", 2, {"reads": ("vtype",)}, "reads more"),
        ("vsetvli", 3, {"writes": ("vtype",)}, "writes vl"),
        ("csrwi", 2, {"writes": ()}, "writes vxrm"),
    ],
    ("armv7em", wrong_sizes): [
        ("mla", 4, {"size": 2}, "takes 4 bytes"),
        ("mla", 4, {"signature": "wrr"}, "does not assemble"),
        ("adds", 2, {"is_narrow": None}, "takes 2 bytes"),
        ("adds", 2, {"is_narrow": lambda each: each.operands[0].physical < "r8"}, "#256 takes 4 bytes"),
        ("itt", 1, {"governs": 1}, "does not assemble"),
        ("itt", 1, {"governs": 3}, "does not assemble"),
    ],
    ("rv32f", wrong_sizes): [("flw", 2, {"is_narrow": lambda _: True}, "flw fa6, 4(a2) takes 4 bytes")],
    ("vfp", wrong_reaches): [("vstr", 2, {"offsets": range(-1020, 1028, 4)}, "#1024] does not assemble")],
    ("helium", wrong_reaches): [
        ("vldrw.u32", 2, {"offsets": range(-508, 516, 4)}, "#512] does not assemble"),
        ("vldrw.u32", 2, {"offsets": range(-508, 509)}, "#507] does not assemble"),
        ("ldr", 2, {"steps": range(-255, 128)}, "#128 assembles too"),
    ],
    ("rv32im", wrong_branches): [("bnez", 2, {"narrow_reach": range(-256, 256)}, "over 252 bytes")],
    ("rv32im", wrong_timings): [
        ("lw", 2, {"timing": Timing(Pipe.LOAD)}, "takes"),
        ("mulh", 3, {"timing": Timing(Pipe.ALU)}, "takes"),
        ("bne", 3, {"timing": Timing(Pipe.BRANCH, taken=1)}, "takes"),
    ],
    ("vfp", wrong_timings): [("vmul.f32", 3, {"timing": Timing(Pipe.ALU)}, "takes")],
    ("helium", wrong_timings): [
        ("vmul.i8", 3, {"timing": Timing(Pipe.VECTOR_ALU, holds=(Pipe.VECTOR_ALU,), hold=2)}, "takes"),
    ],
}


@pytest.mark.parametrize(("name", "check"), MUTANTS)
def test_wrong_rows_are_caught(name, check):
    machine = MACHINES[name]
    expected = {
        replace(machine.isa.table.find(mnemonic, operands), **changes): complaint
        for mnemonic, operands, changes, complaint in MUTANTS[name, check]
    }
    complaints = list(check(machine, forms(machine, list(expected))))
    for mutant, part in expected.items():
        assert any(opcode is mutant and part in complaint for opcode, complaint in complaints), mutant.mnemonic
