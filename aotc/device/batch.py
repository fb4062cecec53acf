"""Runs a compiled model on many cases at once, as fast as possible and under suspicion.

Cases travel through files, not a UART. Before each, the arena is filled with noise. After each, the guard bytes, the
stack pointer and the callee-saved registers are checked.
"""

import re
import struct
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntFlag
from io import BytesIO
from pathlib import Path

from aotc.device.firmware import Contents, link_image
from aotc.device.image import Image, describe_fault
from aotc.device.meter import Meter, Reading
from aotc.device.model import Case, Interface
from aotc.device.process import attempt_tool, scratch_directory
from aotc.device.qemu import qemu_command, without_chatter
from aotc.device.templates import TEMPLATES, render, write_files
from aotc.device.toolchain import STRICT_C, Toolchain, find_toolchain
from aotc.errors import ToolError
from aotc.targets.boards import Board, stand_in, stand_in_for
from aotc.targets.cores import Architecture, Target

_SUPPORT = TEMPLATES / "batch"
_REPORT = struct.Struct("<II")  # bytes of arena and state, bytes of stack


class _Command(IntFlag):
    """The word before each case's inputs. Zero ends the file."""

    RUN = 1
    STEP = 2
    RESET = 4


@dataclass(frozen=True)
class Profile:
    """The modelled cost of one inference, as the mean over the cases."""

    cycles: int
    functions: dict[str, int]  # costliest first
    steps: tuple[int, ...]  # for each step of the schedule, on the first case
    step_stalls: tuple[int, ...]  # of those, the cycles spent waiting for memory
    step_functions: tuple[Counter[str], ...]  # the steps, by function
    instructions: int
    misaligned: int  # over all cases
    flash_bytes: int  # the whole image, in which the harness takes about 1 KB


@dataclass(frozen=True)
class BatchResult:
    outputs: list[Case]
    stack_bytes: int  # the deepest that a run went; not measured on the host
    ram_bytes: int  # arena, state and stack
    profile: Profile | None


def run_batch(
    sources: Path,
    model: Interface,
    target: Target,
    cases: Sequence[Case],
    *,
    board: Board | None = None,
    cc: str | None = None,
    cflags: str = "",
    link: Sequence[str] = (),
    sequence: bool = True,
    vlen: int | None = None,
    metered: bool = False,
    stepped: bool = True,
    seconds: float = 120,
) -> BatchResult:
    """Builds every C file in `sources` and runs the cases: as one sequence, or each from a fresh state.

    A metered batch also steps through the first case, unless `stepped` is off. The image is the same either way.
    With a `board`, the emulator has its sections and the meter its waits.
    """
    if any(tuple(map(len, case)) != model.input_bytes for case in cases):
        raise ValueError(f"each case must hold inputs of {model.input_bytes} bytes")
    runs = [(_Command.RUN | _Command.RESET * (i == 0 or not sequence), case) for i, case in enumerate(cases)]
    if metered and stepped:
        runs.append((_Command.STEP | _Command.RESET, cases[0]))
    emulated = stand_in_for(board, model.memories_on(board)) if board else stand_in(target)
    with scratch_directory() as work:
        program = _build(sources.resolve(), model, emulated, find_toolchain(target, cc, cflags, link), work, metered)
        records = [struct.pack("<I", command) + b"".join(case) for command, case in runs]
        (work / "inputs").write_bytes(b"".join(records) + bytes(4))
        (work / "outputs").touch()
        meter = Meter(target, image := Image.read(program), work) if metered else None
        _execute(program, emulated, vlen, meter, seconds)
        outputs, memory_bytes, stack_bytes = _read_results(work / "outputs", model, len(runs), len(cases))
        if metered and stepped and outputs.pop() != outputs[0]:
            raise ToolError(f"Stepping {model.name} gives other outputs than running it.")
        profile = _profile(meter.readings(), len(cases), image) if meter else None
    return BatchResult(outputs, stack_bytes, memory_bytes + stack_bytes, profile)


def _build(sources: Path, model: Interface, board: Board, toolchain: Toolchain, work: Path, stepping: bool) -> Path:
    native = board.target.architecture is Architecture.HOST
    sanitized = native and any(re.match(r"-fsanitize=.*address", flag) for flag in toolchain.command)
    sections = {f"{each.role}_arena": each.section for each in model.arenas if each.memory in board.memories}
    context = {"native": native, "sanitized": sanitized, "stepping": stepping, "sections": sections}
    text = render("batch/main.c", model=model, Command=_Command, **context)
    main = write_files(work, {"batch_main.c": text})
    (work / "model").mkdir()
    objects = toolchain.compile(sorted(sources.glob("*.c")), work / "model", STRICT_C)
    includes = [f"-I{_SUPPORT}", "-iquote", str(sources)]
    if native:
        return toolchain.link([*main, _SUPPORT / "native.c", *objects], work / "batch.exe", includes)
    support = [*main, _SUPPORT / "semihosted.c", _SUPPORT / "checked_call.S"]
    return link_image(board, toolchain, objects, support, work, includes, Contents([model]))


def _execute(program: Path, board: Board, vlen: int | None, meter: Meter | None, seconds: float) -> None:
    command, target = [str(program)], board.target
    if target.architecture is not Architecture.HOST:
        command = [*qemu_command(board, program, vlen), "-serial", "none", "-semihosting"]
    command += meter.qemu_arguments(board.all_memories.values()) if meter else []
    done = attempt_tool(command, directory=program.parent, seconds=seconds)
    if fault := re.search(r"fault (\w{8}) (\w{8})", done.stdout):
        pc, cause = (int(number, 16) for number in fault.groups())
        raise ToolError(f"{target.name}: {describe_fault(target.architecture, pc, cause, Image.read(program))}.")
    if done.returncode or "runtime error:" in done.stdout:  # the undefined-behaviour sanitizer carries on
        reason = without_chatter(done.stdout) or f"the program ended with status {done.returncode}"
        raise ToolError(f"{target.name}: {reason}")


def _read_results(path: Path, model: Interface, runs: int, whole_runs: int) -> tuple[list[Case], int, int]:
    """The outputs of every run, and the bytes of memory and stack that the first `whole_runs` needed."""
    data = path.read_bytes()
    if len(data) != runs * (sum(model.output_bytes) + _REPORT.size):
        raise ToolError("The program ended before it had run every case.")
    stream, outputs, reports = BytesIO(data), list[Case](), [(0, 0)]
    for _ in range(runs):
        outputs.append(tuple(stream.read(size) for size in model.output_bytes))
        reports.append(_REPORT.unpack(stream.read(_REPORT.size)))
    return outputs, *reports[whole_runs]


def _profile(readings: list[Reading], cases: int, image: Image) -> Profile:
    runs, steps = readings[:cases], readings[cases:]
    functions = sum((run.functions for run in runs), Counter[str]())
    return Profile(
        cycles=functions.total() // cases,
        functions={name: cycles // cases for name, cycles in functions.most_common()},
        steps=tuple(step.cycles for step in steps),
        step_stalls=tuple(step.stalls for step in steps),
        step_functions=tuple(step.functions for step in steps),
        instructions=sum(run.instructions for run in runs) // cases,
        misaligned=sum(run.misaligned for run in runs),
        flash_bytes=image.flash_bytes,
    )
