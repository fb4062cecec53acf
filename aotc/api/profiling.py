"""Measures what each of the user's layers costs."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from aotc.api.devices import board_of, case_bytes, interface_of, layer_of, open_device, require_fit, rig_of
from aotc.api.report import write_report
from aotc.compiler.cases import read_input
from aotc.compiler.pipeline import Build, Model, build
from aotc.data import Data, generate_cases
from aotc.device import batch
from aotc.device.model import Case
from aotc.device.process import scratch_directory
from aotc.device.templates import write_files
from aotc.errors import InputError, ToolError
from aotc.ir import Op
from aotc.kernels.selection import Choice
from aotc.ops.fused import stages_of
from aotc.options import Options
from aotc.records import Count
from aotc.targets.boards import Board
from aotc.targets.cores import Architecture

MODELLED = "modelled cycles"


@dataclass(frozen=True)
class LayerCost:
    name: str  # layers that were fused share a row
    operator: str
    count: Count  # in the profile's unit
    macs: Count  # after channels that cannot matter were removed
    weight_bytes: Count  # as the graph holds them, before a kernel packs them
    stalls: Count | None = None  # of `count`, the wait for memory, where a board's waits are modelled


@dataclass(frozen=True)
class Profile:
    place: str
    unit: str
    layers: tuple[LayerCost, ...]

    @property
    def total(self) -> int:
        return sum(layer.count for layer in self.layers)

    @property
    def stalls(self) -> int | None:
        return total_stalls(self.layers)


def total_stalls(layers: Sequence[LayerCost]) -> int | None:
    known = [layer.stalls for layer in layers if layer.stalls is not None]
    return sum(known) if known else None


def profile(
    model: Model,
    data: Data | None = None,
    options: Options | None = None,
    *,
    report: Path | str | None = None,
    **overrides: Any,
) -> Profile:
    """Steps through the schedule on one case: the first of `data`, or a generated one.

    A board gives its own counter. QEMU gives modelled cycles where the core has a model, and otherwise instructions.
    Modelled cycles include the stalls of a `board` that states its waits.
    """
    built = build(model, (options or Options()).updated(overrides))
    cases = generate_cases(built.graph.inputs, 1) if data is None else read_input(built.graph, data, built.options)
    result = profile_build(built, case_bytes(cases, 0))
    if not result.total and built.signature.steps:
        raise standing_counter(result.place)
    if report:
        write_report(built, report, {layer.name: layer.count for layer in result.layers}, result.unit)
    return result


def profile_build(built: Build, case: Case) -> Profile:
    target, rig = built.target, rig_of(built.options)
    if target.architecture is Architecture.HOST:
        raise InputError("The host has no cycles to count. Choose a microcontroller with --target or --board.")
    if rig.port is None and rig.elf is None and target.pipeline:
        require_fit(board := board_of(built.options), [built])
        metered = _metered(built, board, case)
        if not any(memory.jump_wait for memory in board.all_memories.values()):
            return Profile(f"{target.name} in QEMU", MODELLED, _by_layer(built, metered.steps))
        place = f"{target.name} in QEMU, with the memories of {board.name}"
        return Profile(place, MODELLED, _by_layer(built, metered.steps, metered.step_stalls))
    with open_device(built) as (agent, setup):
        if not setup.counter:
            raise ToolError(f"There is no counter on {setup.place}. {' '.join(setup.notes)}".strip())

        def step_through() -> list[float]:
            agent.load(case)
            return [agent.run(step, step + 1).ticks / setup.ticks_per_unit for step in range(agent.model.steps)]

        return Profile(setup.place, setup.counter, _by_layer(built, agent.uninterrupted(step_through)))


def standing_counter(place: str) -> ToolError:
    return ToolError(
        f"The counter of {place} stood still for a whole inference, so its time is unknown. Have aotc_port_counter "
        "give a counter that runs: a DWT must be enabled, and RISC-V's mcycle must not be held by mcountinhibit."
    )


def _metered(built: Build, board: Board, case: Case) -> batch.Profile:
    options = built.options
    with scratch_directory() as sources:
        write_files(sources, built.files)
        result = batch.run_batch(
            sources,
            interface_of(built),
            built.target,
            [case],
            board=board,
            cc=options.cc,
            cflags=f"{options.cflags} -w",  # a warning that the user's flags turn on is no reason to fail here
            link=options.link,
            metered=True,
            seconds=3600,
        )
    assert result.profile
    return result.profile


def _operator(op: Op) -> str:
    return stages_of(op)[0].name


def _by_layer(built: Build, counts: Sequence[float], stalls: Sequence[int] = ()) -> tuple[LayerCost, ...]:
    program, steps_by_name = built.program, defaultdict(list)
    for index in sorted(range(len(counts)), key=lambda index: program.plan.steps[index].layer):
        steps_by_name[layer_of(built, index)].append(index)

    def cost(name: str, indices: list[int]) -> LayerCost:
        steps = [program.plan.steps[index] for index in indices]
        tasks = [program.lowered.tasks[layer] for layer in dict.fromkeys(step.layer for step in steps)]
        nodes = [task.node for task in tasks if isinstance(task, Choice)]
        inner = [each for node in nodes for body in node.op.bodies for each in body.walk()]
        return LayerCost(
            name,
            operator=", ".join(dict.fromkeys(_operator(node.op) for node in nodes)) or "copy",
            count=round(sum(counts[index] for index in indices)),
            macs=sum(map(program.multiplications, steps)),
            weight_bytes=sum(
                tensor.type.nbytes for node in nodes + inner for tensor in node.inputs if tensor.is_constant
            ),
            stalls=sum(stalls[index] for index in indices) if stalls else None,
        )

    return tuple(cost(name, indices) for name, indices in steps_by_name.items())
