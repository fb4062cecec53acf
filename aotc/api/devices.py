"""What the commands that run a model share: from a build and its options to a device that answers."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from aotc.compiler.camera import frame_format
from aotc.compiler.pipeline import Build, resolve_target
from aotc.data import Cases
from aotc.device.agent import Agent
from aotc.device.channel import FaultError
from aotc.device.connect import Setup, connect
from aotc.device.firmware import does_not_fit
from aotc.device.image import describe_fault
from aotc.device.model import Case, Feed, Firmware, Interface
from aotc.device.process import split_words
from aotc.device.rig import DEFAULT_TIMEOUT, Rig
from aotc.device.slots.format import ImageTensor, ModelImage
from aotc.device.slots.linking import Outline, through_image
from aotc.errors import InputError, ToolError
from aotc.ir import Array
from aotc.options import Options
from aotc.progress import Progress
from aotc.targets.boards import Board, find_board, stand_in
from aotc.targets.memories import Sections
from aotc.targets.places import MAIN_RAM

# The agent's own data, its guard bytes, and the stack beneath a step.
_AGENT_RAM_BYTES = 768
_CONVENTIONS = ("keeps_inputs", "streams_input", "sample_rate")  # of a signature, which every image of a model shares


def board_of(options: Options) -> Board:
    return find_board(options.board) if options.board else stand_in(resolve_target(options))


def rig_of(options: Options) -> Rig:
    return Rig(
        port=options.port,
        baud=options.baud,
        dtr=options.dtr,
        rts=options.rts,
        flash=options.flash,
        elf=options.elf,
        flash_command=split_words(options.flash_command or ""),
        reset_command=split_words(options.reset_command or ""),
        timeout=DEFAULT_TIMEOUT if options.timeout is None else options.timeout,
    )


def interface_of(build: Build) -> Interface:
    signature, program = build.signature, build.program
    feeds = [
        Feed(index, write.arena_offset, write.tensor_offset, write.nbytes)
        for index, step in enumerate(program.plan.steps if signature.streams_input else ())
        for write in program.writes(step)
        if write.tensor is program.lowered.streamed_input
    ]
    return Interface(
        signature.name,
        tuple(port.nbytes for port in signature.inputs),
        tuple(port.nbytes for port in signature.outputs),
        signature.steps,
        stateful=bool(program.graph.states),
        feeds=tuple(feeds),
        arenas=build.settings.places.arenas,
        sections=Sections(build.settings.kernels_section, build.settings.weights_section),
    )


def firmware_of(build: Build) -> Firmware:
    options, build_id = build.options, build.signature.build_id
    return Firmware(
        build.files,
        interface_of(build),
        build_id,
        options.cc,
        options.cflags,
        options.link,
        external_bytes=build.signature.memory.external,
    )


def outline_of(build: Build) -> Outline:
    """Converters shuffle a model's inputs and outputs, so those of one type and shape are told apart by name."""
    signature = build.signature
    sides = signature.inputs, signature.outputs
    inputs, outputs = (tuple(ImageTensor(str(x.dtype), x.shape, x.scale, x.zero_point) for x in side) for side in sides)
    kinds = [Counter((port.dtype, port.shape) for port in side) for side in sides]
    names = [[x.name for x in side if count[x.dtype, x.shape] > 1] for side, count in zip(sides, kinds, strict=True)]
    conventions = {"names": any(names) and names, "frames": frame_format(build.options)} | {
        name: getattr(signature, name) for name in _CONVENTIONS
    }
    return Outline(inputs, outputs, {name: value for name, value in conventions.items() if value})


def _firmware_around(build: Build, image: ModelImage) -> Firmware:
    if (image.header.build_id, image.header.target) != (build.signature.build_id, build.target.name):
        raise InputError(
            f"The image was built for {image.header.target} from another model, with other options or by another "
            "release of aotc. Give the model and the options that `aotc image` was given."
        )
    return through_image(firmware_of(build), outline_of(build), build.target, image)


def layer_of(build: Build, step: int) -> str:
    """The user's own names for what a step of the schedule computes."""
    return ", ".join(build.program.origins(build.program.plan.steps[step]))


def require_fit(board: Board, builds: Sequence[Build], *, agent: bool = True, extra_ram: int = 0) -> None:
    """Models share one arena. The size of their code is known only to the linker, which has the last word on flash."""
    memories = [build.signature.memory for build in builds]
    ram = _arena_bytes(builds, MAIN_RAM) + max(m.state for m in memories) + max(m.stack for m in memories)
    ram += sum(memory.copied for memory in memories)
    if ram > (room := board.ram.bytes - extra_ram - agent * _AGENT_RAM_BYTES):
        cure = "other --arenas" if any(m.slow_arena for m in memories) else f"--ram-limit {max(room, 0)}"
        raise does_not_fit(board, "RAM", board.ram.bytes + ram - room, board.ram.bytes, cure)
    if sum(memory.constants - memory.external for memory in memories) > board.flash.bytes:
        raise does_not_fit(board, "flash", sum(memory.flash_estimate for memory in memories), board.flash.bytes)
    for name, memory in board.memories.items():
        weights = sum(x.fit.emitter.weights_section_bytes for x in builds if x.settings.places.weights_memory == name)
        if (needed := weights + _arena_bytes(builds, name)) > memory.bytes:
            raise does_not_fit(board, name, needed, memory.bytes, "" if weights else "a --ram-limit")


def _arena_bytes(builds: Sequence[Build], home: str) -> int:
    """Of the arena that models share in a memory."""
    sizes = [0]
    for build in builds:
        memory, homes = build.signature.memory, [each.memory for each in build.settings.places.arenas] or [MAIN_RAM]
        sizes += [
            nbytes for name, nbytes in zip(homes, (memory.fast_arena, memory.slow_arena), strict=False) if name == home
        ]
    return max(sizes)


@contextmanager
def open_device(build: Build, image: ModelImage | None = None) -> Iterator[tuple[Agent, Setup]]:
    """Within the block, a processor fault becomes an error that names the layer."""
    board, rig, setup = board_of(build.options), rig_of(build.options), None
    require_fit(board, [build])
    try:
        with connect(_firmware_around(build, image) if image else firmware_of(build), board, rig) as (agent, setup):
            yield agent, setup
    except FaultError as fault:
        what = describe_fault(board.target.architecture, fault.pc, fault.cause, setup.image if setup else None)
        if setup is None:
            raise ToolError(f"The device is halted by an earlier fault: {what}. Reset it.") from None
        is_in_a_step = fault.step < build.signature.steps
        where = f"in layer {layer_of(build, fault.step)!r}" if is_in_a_step else "outside the model"
        raise ToolError(f"The device faulted {where}: {what}.") from None


def case_bytes(cases: Cases, index: int) -> Case:
    return [array.tobytes() for array in cases.case(index)]


def output_arrays(build: Build, outputs: Case) -> list[Array]:
    ports = zip(build.signature.outputs, outputs, strict=True)
    return [np.frombuffer(data, port.dtype.numpy).reshape(port.shape) for port, data in ports]


def report_progress(agent: Agent, cases: Cases, progress: Progress | None) -> None:
    """Sending the inputs takes most of the time, so their bytes are the measure."""
    total, sent = sum(array.nbytes for array in cases.arrays), 0

    def advance(count: int) -> None:
        nonlocal sent
        sent += count
        if progress:
            progress(min(1, sent / total))

    agent.on_bytes_sent = advance
