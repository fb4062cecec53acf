"""Describes a model, and says whether and where it can run."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from aotc.compiler.fitting import fit
from aotc.compiler.importing import Model, read_model, read_outline
from aotc.compiler.insight import describe_float_layers
from aotc.compiler.pipeline import PASSES, resolve_target, run_passes
from aotc.device.slots.format import ImageHeader, ModelImage, is_image
from aotc.emit_c.signature import Memory
from aotc.emit_c.source import Settings
from aotc.errors import BudgetError, InputError
from aotc.frontend.outline import LayerSummary, TensorSummary, outline_graph
from aotc.ir import Graph
from aotc.options import Options
from aotc.passes.misquantized import describe_misquantized_layers
from aotc.targets.boards import Board, find_board, shipped_boards
from aotc.targets.cores import find_target


@dataclass(frozen=True)
class BoardFit:
    """By the model alone: the rest of the firmware needs room too."""

    name: str
    target: str
    ram_bytes: int
    flash_bytes: int
    fits: bool
    optimize: str | None  # the goal that it takes to fit, if the given one does not do


@dataclass(frozen=True)
class Inspection:
    inputs: tuple[TensorSummary, ...]
    outputs: tuple[TensorSummary, ...]
    layers: tuple[LayerSummary, ...]
    problem: str | None = None  # the cause and the cure, if it cannot be compiled. The fields below are then empty.
    target: str | None = None
    memory: Memory | None = None  # on the target, or without one in portable C
    boards: tuple[BoardFit, ...] = ()
    notes: tuple[str, ...] = ()
    image: ImageHeader | None = None  # if the file is a model's image, which has no layers to show

    @property
    def macs(self) -> int:
        return sum(layer.macs for layer in self.layers)

    @property
    def weight_bytes(self) -> int:
        return sum(layer.weight_bytes for layer in self.layers)


def inspect(model: Model, options: Options | None = None, **overrides: Any) -> Inspection:
    """A model that cannot be compiled gives a `problem`. Only a file that is no model, or is damaged, is an error."""
    options = (options or Options()).updated(overrides)
    if not isinstance(model, Graph) and is_image(Path(model)):
        return _of_image(ModelImage.read(Path(model)).header)
    target = resolve_target(options) if options.target or options.board else None
    outline = read_outline(model, options)
    inspection = Inspection(outline.inputs, outline.outputs, outline.layers)
    try:
        imported, notes = read_model(model, options)
        boundary = outline_graph(imported)  # as the options have changed it
        inspection = replace(inspection, inputs=boundary.inputs, outputs=boundary.outputs)
        graph = run_passes(imported, PASSES, options)
        board = find_board(options.board) if options.board else None
        settings = Settings(options.name, target or find_target("host"), board=board)

        @cache
        def memory_for(goal: str) -> Memory:
            return fit(graph, settings, replace(options, optimize=goal)).emitter.memory

        memory = memory_for(options.optimize)
    except (InputError, BudgetError) as error:
        return replace(inspection, problem=str(error))
    boards = [board] if board else shipped_boards()
    return replace(
        inspection,
        target=target.name if target else None,
        memory=memory,
        boards=tuple(_fit(each, options.optimize, memory_for) for each in boards if target in (None, each.target)),
        notes=(*notes, *describe_misquantized_layers(imported), *describe_float_layers(graph, target)),
    )


def _of_image(header: ImageHeader) -> Inspection:
    inputs, outputs = (
        tuple(TensorSummary(f"{side}{index}", **vars(each)) for index, each in enumerate(tensors))
        for side, tensors in (("input", header.inputs), ("output", header.outputs))
    )
    return Inspection(inputs, outputs, (), target=header.target, image=header)


def _fit(board: Board, goal: str, memory_for: Callable[[str], Memory]) -> BoardFit:
    def fits(goal: str) -> bool:
        return memory_for(goal).ram <= board.ram.bytes and memory_for(goal).flash_estimate <= board.flash.bytes

    leaner = "ram" if memory_for(goal).ram > board.ram.bytes else "size"
    needed = None if fits(goal) or not fits(leaner) else leaner
    return BoardFit(board.name, board.target.name, board.ram.bytes, board.flash.bytes, fits(needed or goal), needed)
