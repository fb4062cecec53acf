"""Each core's record against real compilers and emulators."""

import itertools
from pathlib import Path

import pytest

import aotc
from aotc.device.process import run_tool
from aotc.device.toolchain import find_toolchain
from aotc.targets.boards import shipped_boards
from aotc.targets.cores import TARGETS, assumptions
from tests.support.commands import three_convolutions
from tests.support.handwritten import require_tools_for
from tests.support.tools import require

CORES = [name for name in TARGETS if name != "host"]
# Those with a board of their own are verified on it.
WITHOUT_A_BOARD = sorted(set(CORES) - {board.target.name for board in shipped_boards() if board.qemu})


@pytest.mark.parametrize("core", WITHOUT_A_BOARD)
def test_a_core_verifies_on_its_stand_in(core):
    require_tools_for(TARGETS[core])
    result = aotc.verify(three_convolutions(), target=core, input_type="float32", output_type="float32")
    assert result and result.is_exact and "QEMU" in result.place


def conditions_that_hold(core, compiler, conditions, folder):
    require_tools_for(TARGETS[core])
    source = Path(folder, "conditions.c")
    source.write_text("".join(f"#if {condition}\n{name}\n#endif\n" for name, condition in conditions.items()))
    return set(run_tool([*find_toolchain(TARGETS[core], compiler).command, "-E", "-P", source]).split())


@pytest.mark.parametrize(("core", "compiler"), list(itertools.product(CORES, ["gcc", "clang", "zig"])))
def test_a_cores_own_flags_meet_its_guard_and_every_assumption(tmp_path, core, compiler):
    require(*["clang-19"] * (compiler == "clang"))
    target = TARGETS[core]
    conditions = {"core": target.condition} | {
        f"a{i}": each.condition for i, each in enumerate(assumptions(target.instruction_sets))
    }
    assert conditions_that_hold(core, compiler, conditions, tmp_path) == conditions.keys()


@pytest.mark.parametrize("core", CORES)
def test_no_guard_lets_kernels_onto_a_core_that_lacks_their_instructions(tmp_path, core):
    guards = {
        f"{name}:{each}": " && ".join(f"({guard})" for guard in [target.condition, *conditions])
        for name, target in TARGETS.items()
        for each in target.instruction_sets
        for conditions in [[guard.condition for guard in assumptions([each])]]
    }
    accepted = {each.partition(":")[2] for each in conditions_that_hold(core, "gcc", guards, tmp_path)}
    assert accepted == set(TARGETS[core].instruction_sets)
