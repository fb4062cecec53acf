"""Whole routines and the instruction sets' idioms, against the assembler, execution and the meter."""

from types import SimpleNamespace

import numpy as np
import pytest

import aotc
from aotc.asm import Function, Routine, at
from aotc.asm.instruction_set import FLOAT, VECTOR
from bench.workloads import ROOT
from tests.support.asm.encodings import routine_sizes
from tests.support.asm.execution import PASSED, Emulator
from tests.support.asm.machines import MACHINES
from tests.support.asm.timings import metered_cycles
from tests.support.commands import float_classifier

on_each_machine = pytest.mark.parametrize("machine", MACHINES.values(), ids=str)
EDGES = [sign * 2**bits + near for bits in (0, 3, 5, 8, 11, 12, 16, 20, 30) for sign in (1, -1) for near in (-1, 0, 1)]
CONSTANTS = [*EDGES, -(2**31), 2**31 - 1, 2**31, 2**32 - 1, 0x7FFF_F800, 0x1234_5678, -0x1234_5678, 0xFF00_FF00]


def float_load(machine):
    return next(row.mnemonic for row in machine.rows if row.signature == "wa")


def function_that_writes_every_register(machine, slots=3):
    asm = Function(machine.isa, "everything", [], "")
    first = machine.plain[0]
    for file in machine.isa.files.keys() - {VECTOR}:
        for register in asm.take_many(file, len(machine.isa.files[file]), file):
            asm(float_load(machine), register, at(first)) if file == FLOAT else asm.move(register, first)
    for slot in range(slots):
        asm.store(first, asm.slot(str(slot)))
    return asm.finish()


@on_each_machine
def test_code_bytes_are_what_the_assembler_makes(machine, monkeypatch, tmp_path):
    """Of all the routines that are considered for a model."""
    routines, finish = [function_that_writes_every_register(machine)], Function.finish
    monkeypatch.setattr(Function, "finish", lambda asm, **how: routines.append(finish(asm, **how)) or routines[-1])
    model = float_classifier() if machine.extends else ROOT / "hil" / "models" / "cnn_grouped.tflite"
    aotc.compile(model, tmp_path, target=machine.core)
    routines = [each for each in routines if each.isa is machine.isa]
    assert len(routines) > 1
    derived = [(each.name, each.code_bytes) for each in routines]
    assert derived == [(each.name, size) for each, size in zip(routines, routine_sizes(machine, routines), strict=True)]


@on_each_machine
def test_saves_and_the_return_cost_what_the_meter_says(machine):
    routine = function_that_writes_every_register(machine, slots=0)
    assert routine.cycles() == metered_cycles(machine, routine)


@pytest.mark.parametrize("machine", [each for each in MACHINES.values() if not each.extends], ids=str)
def test_constants_of_any_size_are_set_and_added(machine, tmp_path):
    cases, sums = [], []
    for constant in CONSTANTS:
        for kind in ("set", "add", "add in place"):
            asm = Function(machine.isa, "constant", ["int base"], "")
            (base,) = asm.arguments
            total = base if kind == "add in place" else asm.take("total")
            asm.set(total, constant) if kind == "set" else asm.add_constant(total, base, constant)
            body = Routine(machine.isa, "", (), "", asm.finish().blocks[1:-1], 0)
            text = "; ".join(line for line, _ in body.lines())
            cases.append(SimpleNamespace(text=text, piece=[text]))
            sums.append((total.physical, kind != "set", constant))
    emulator = Emulator(machine, cases, tmp_path)
    before = emulator.random_states(np.random.default_rng(0), len(cases))
    emulator.word(before, "pc")[:] = emulator.entries
    after = emulator.run(before)
    assert (emulator.word(after, "pc") == PASSED).all()
    bases = emulator.word(before, base.physical).tolist()
    for case, state, start, (total, is_added, constant) in zip(cases, after, bases, sums, strict=True):
        assert emulator.word(state, total) == (start * is_added + constant) % 2**32, case.text
