"""Follows one of the user's layers through the compiler, to the lines of C that compute it."""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from aotc.api.locations import location
from aotc.compiler.pipeline import Build, Model, build
from aotc.emit_c.layers import Layer
from aotc.emit_c.lines import BASES
from aotc.emit_c.program import Program
from aotc.emit_c.text import Draft
from aotc.errors import InputError, unknown
from aotc.ir import Graph, Node, Tensor
from aotc.kernels.catalogue import PORTABLE, kernels_in, name_of
from aotc.kernels.contract import Kernel, NotApplicableError, OtherOperatorError
from aotc.kernels.loop import LoopKernel
from aotc.kernels.rows import held_bytes, row_bytes
from aotc.kernels.selection import Choice, Cost, cost_under, describe, total_cycles
from aotc.ops.fused import stages_of
from aotc.options import Options
from aotc.plan import Address
from aotc.targets import tuned_kernels


@dataclass(frozen=True)
class Computation:
    """One function of the emitted C. Every field but the first is lines of text."""

    node: str
    operators: tuple[str, ...]
    kernel: tuple[str, ...]
    not_chosen: tuple[str, ...]
    buffers: tuple[str, ...]
    c: tuple[str, ...]


@dataclass(frozen=True)
class Explanation:
    layer: str
    imported: tuple[str, ...]
    passes: dict[str, tuple[str, ...]]  # its nodes after each pass that changed them
    computations: tuple[Computation, ...]

    def __str__(self) -> str:
        lines = [f"Layer {self.layer!r}", *_section("Imported as", self.imported)]
        for name, nodes in self.passes.items():
            lines += _section(f"After {name}", nodes or ("nothing: it was folded away or absorbed",))
        for each in self.computations:
            lines += ["", f"Computed as {each.node}", *_section("Operators", each.operators)]
            lines += [*_section("Kernel", each.kernel), *_section("Not chosen", each.not_chosen)]
            lines += [*_section("Buffers", each.buffers), *_section("C", each.c)]
        return "\n".join(lines if self.computations else [*lines, "", "It needs no code: at most, it is a view."])


def explain(model: Model, layer: str, options: Options | None = None, **overrides: Any) -> Explanation:
    """`layer` is a name from the model, or a part of one that no other has. Lines of C are those of `compile`."""
    built = build(model, (options or Options()).updated(overrides))
    name = _find_layer(built.graph, layer)
    stages = [(step, _nodes_of(graph, name)) for step, graph in built.history.items()]
    passes = {
        step: tuple(map(describe, nodes))
        for (_, before), (step, nodes) in itertools.pairwise(stages)
        if list(map(_essence, before)) != list(map(_essence, nodes))
    }
    computations = tuple(_computations(built, built.program, built.fit.emitter.layers, name))
    return Explanation(name, tuple(map(describe, stages[0][1])), passes, computations)


def _section(title: str, lines: tuple[str, ...]) -> list[str]:
    return [f"  {title}", *(f"    {line}" for line in lines)] if lines else []


def _find_layer(graph: Graph, wanted: str) -> str:
    names = list(dict.fromkeys(name for node in graph.walk() for name in node.source_names))
    matches = [wanted] if wanted in names else [name for name in names if wanted.lower() in name.lower()]
    if len(matches) > 1:
        raise InputError(f"Several layers have {wanted!r} in their names. Choose from: {', '.join(matches)}.")
    if not matches:
        raise unknown("layer", wanted, names)
    return matches[0]


def _nodes_of(graph: Graph, name: str) -> list[Node]:
    return [node for node in graph.walk() if name in node.source_names]


def _essence(node: Node) -> object:
    """Equal unless the operator, an operand's type or a constant has changed."""
    return node.op.name if node.op.bodies else node.op, [
        each if each.is_constant else each.type for each in node.inputs
    ]


def _computations(built: Build, program: Program, layers: Sequence[Layer], name: str) -> Iterator[Computation]:
    """A loop is followed by its body."""
    for index, task in enumerate(program.lowered.tasks):
        if isinstance(task, Choice) and name in task.node.source_names:
            yield _computation(built, program, index, task, layers[index].function)
        if index in program.bodies:
            yield from _computations(built, program.bodies[index], layers[index].inner, name)


def _computation(built: Build, program: Program, index: int, choice: Choice, function: str) -> Computation:
    steps = [step for step in program.plan.steps if step.layer == index]
    tallest = max(len(program.kernel_rows(step)) for step in steps)
    kernel = [
        f"{choice.best.name}, an estimated {total_cycles(choice.best):,.0f} cycles  {location(choice.best.source)}",
        f"in {len(steps)} band(s) of up to {tallest} row(s)",
    ]
    if choice.is_tuned:
        kernel.append(f"{choice.portable.name} in a portable build  {location(type(choice.portable))}")
    return Computation(
        node=describe(choice.node),
        operators=tuple(f"{op.name}  {location(type(op))}" for op in stages_of(choice.node.op)),
        kernel=tuple(kernel),
        not_chosen=tuple(_not_chosen(built, choice)),
        buffers=tuple(_buffers(program, index, choice)),
        c=tuple(_c_lines(built, function, choice.best)),
    )


def _not_chosen(built: Build, choice: Choice) -> Iterator[str]:
    best, tuned, reasons = choice.best, tuned_kernels(built.target), dict[str, list[str]]()
    cost = cost_under(built.program.lowered.waits)
    for factory in (*tuned, *kernels_in(PORTABLE)):
        try:
            reason = _why_not(factory(best.job), choice, cost, is_tuned=factory in tuned)
        except OtherOperatorError:
            continue
        except NotApplicableError as refusal:
            reason = f"this does not hold: {refusal}"
        if reason:
            reasons.setdefault(reason, []).append(name_of(factory))
    return (f"{', '.join(dict.fromkeys(names))}: {reason}" for reason, names in reasons.items())


def _why_not(other: Kernel, choice: Choice, cost: Cost, is_tuned: bool) -> str | None:
    """None for the chosen kernel itself."""
    best, cycles = choice.best, total_cycles(other)
    if other.name == best.name and cycles == total_cycles(best):
        return None
    if choice.is_tuned and not is_tuned:
        return "portable C is used only where no tuned kernel applies"
    if cycles >= total_cycles(best):
        return f"slower, at an estimated {cycles:,.0f} cycles"
    if cost(other) >= cost(best):
        return f"faster ({cycles:,.0f} cycles), but slower with its stalls ({cost(other):,.0f})"
    if other.extra_flash_bytes > best.extra_flash_bytes:
        return f"faster ({cycles:,.0f} cycles), but its {other.extra_flash_bytes:,} more bytes of flash are over budget"
    if held_bytes(other) <= held_bytes(best):
        return f"faster ({cycles:,.0f} cycles), but by too little for the flash that it would add"
    return f"faster ({cycles:,.0f} cycles) with {other.scratch_bytes:,} bytes of scratch, but ruled out to save memory"


def _buffers(program: Program, index: int, choice: Choice) -> Iterator[str]:
    for verb, tensors in (("reads", choice.node.inputs), ("writes", choice.node.outputs)):
        yield from (f"{verb} {each.name!r}, {each.type}, {_place(program, each)}" for each in tensors)
    if share := program.lowered.shares.get(choice):
        yield f"fetches up to {share.nbytes:,} bytes of weights to {_address(program.plan.address(share))}"
    if nbytes := choice.best.scratch_bytes:
        yield f"{nbytes:,} bytes of scratch at {_address(program.plan.address(index))}"


def _address(address: Address) -> str:
    return f"{BASES[address.arena]} + {address.offset}"


def _place(program: Program, tensor: Tensor) -> str:
    root = program.lowered.views[tensor].root
    if root in program.lowered.ports:
        return f"at the loop's port {program.lowered.ports[root]}"
    if root not in program.lowered.buffers:
        return "in flash" if root.is_constant else "in the state"
    offsets = program.row_offsets(tensor)
    if program.is_contiguous(tensor):
        return f"at {_address(program.address(tensor))}"
    return f"as {len(offsets)} rows of {row_bytes(tensor):,} bytes that take turns in {len(np.unique(offsets))} places"


def _c_lines(built: Build, layer_function: str, kernel: Kernel) -> Iterator[str]:
    """The layer's function, then each that it leads to, with the first loop in it."""
    name = built.options.name
    text = built.files[f"{name}.c"]

    def line(position: int) -> str:
        return f"{name}.c:{text.count(chr(10), 0, position) + 1}"

    own = Draft(layer_function).named(name).rstrip()
    yield f"{line(text.index(f' {own}('))}  {own}"
    if isinstance(kernel, LoopKernel):
        return
    for definition in dict.fromkeys(reversed(list(kernel.emit().function.with_needs()))):
        source, function = (Draft(each).named(name).rstrip() for each in (definition.source, definition.name))
        if opening := re.search(rf"^\w+_(KERNEL|ASSEMBLY) .*\b{function}\(", source, re.MULTILINE):
            start, loop = text.index(source), re.search(r'\b(for|while) \(|\bdo \{|"\d+:', source)
            yield f"{line(start + opening.start())}  {function}" + (
                f", looping at {line(start + loop.start())}" if loop else ""
            )
