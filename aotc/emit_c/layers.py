"""Each task as a C function, together with all the code and constants that those need."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from aotc.asm import Routine
from aotc.emit_c.addresses import Addresses
from aotc.emit_c.alike import Fetch, Site, Staging, alike_groups, table_driven
from aotc.emit_c.lines import array, indented, spelled, wrapped
from aotc.emit_c.program import Program
from aotc.emit_c.shared import Builds
from aotc.ir import Node, Tensor
from aotc.kernels.code import Struct, assembled, content_key
from aotc.kernels.contract import Kernel
from aotc.kernels.fetching import share_of
from aotc.kernels.footprints import arrays_of, stageable
from aotc.kernels.literals import literal
from aotc.kernels.loop import LoopKernel
from aotc.kernels.rows import row_bytes
from aotc.kernels.selection import describe
from aotc.kernels.tasks import Advance, Commit, Receive, Task

_ROWS_BYTES = 12  # of an aotc_rows on the stack
_WORDS_TO_SET_A_FIELD = 3  # of code, where parameters are built on the stack
_LOOP_FRAME_BYTES = 80  # the registers that a loop and the layer that it calls save


@dataclass(frozen=True, eq=False)
class Layer:
    index: int
    names: tuple[str, ...]
    description: str
    bodies: dict[Builds, list[str]]  # lines of C
    constant_bytes: int = 0  # on the target's own core, less what it shares with earlier layers
    function: str = ""
    ports: str = ""  # in the body of a loop, the name of the parameter that points to its ports
    serves: tuple[int, ...] = ()  # the layers that share this function, if there are several
    inner: Sequence["Layer"] = ()  # of a loop, the layers of its body


class LayerWriter:
    def __init__(self, program: Program, outer: "LayerWriter | None" = None, stem: str = "aotc_layer") -> None:
        """`outer` is the writer of the loop whose body this is."""
        self.program, self._stem = program, stem
        self.addresses: Addresses = Addresses(program, outer.addresses if outer else None)
        self.constants, self.definitions = self.addresses.constants, self.addresses.definitions
        self.functions: list[Layer] = []  # the layers that have any, each after those that it calls
        self.kernel_stack_bytes = 0
        self.parameter_words = 0  # in a build for the target's own core
        self.fetched_bytes = 0  # likewise, in one run
        self.layers: list[Layer] = []
        self._sites: dict[int, dict[Builds, Site]] = {}
        for index, task in enumerate(program.lowered.tasks):
            self.layers.append(
                layer := replace(self._layer(index, task), function=f"{stem}{index}", ports=self.addresses.ports)
            )
            if layer.bodies and not (outer and isinstance(task, Commit)):
                self.functions.append(layer)
        if not outer:
            self._share_functions()

    def _advance(self, index: int, node: Node) -> Layer:
        window = self.program.windows[node.inputs[0]]
        sources = [self.addresses.start(each, f"aotc_layer{index}_rows") for each in node.inputs[1:]]
        if window.head_offset is None:
            lines, description = list(window.shifting(sources)), "slides a window by moving its contents"
        else:
            lines = list(window.turning(self.addresses.slots(window.tensor, Builds.ALL), sources))
            description = "slides a window round its ring"
        for helper in ("aotc_store_word", "aotc_copy_words", "aotc_move_down"):
            if any(helper in line for line in lines):
                self.addresses.use(helper)
        return Layer(index, node.source_names, description, {Builds.ALL: ["(void)first, (void)end;", *lines]})

    def _layer(self, index: int, task: Task) -> Layer:
        if isinstance(task, Receive):
            return Layer(index, (task.input.name,), "rows from the caller", {})
        if isinstance(task, Advance):
            return self._advance(index, task.node)
        if isinstance(task, Commit):
            copy = self._copy(task.state.current, task.state.next, f"{self._stem}{index}_next")
            body = [copy] if self.addresses.ports else ["(void)first, (void)end;", copy]
            return Layer(index, (task.state.current.name,), "keeps the state for the next run", {Builds.ALL: body})
        if isinstance(task.best, LoopKernel):
            earlier_bytes = self.constants.tuned_bytes
            inner = LayerWriter(self.program.bodies[index], self, f"{self._stem}{index}_")
            bodies = {Builds.ALL: self._loop(index, task.best, inner)}
            own_bytes = self.constants.tuned_bytes - earlier_bytes
            return Layer(index, task.node.source_names, describe(task.node), bodies, own_bytes, inner=inner.layers)
        kernels = (
            {Builds.TUNED: task.best, Builds.PORTABLE: task.portable} if task.is_tuned else {Builds.ALL: task.best}
        )
        earlier_bytes = self.constants.tuned_bytes
        self._sites[index] = {builds: self._site(index, kernel, builds) for builds, kernel in kernels.items()}
        bodies = {builds: site.lines() for builds, site in self._sites[index].items()}
        own_bytes = self.constants.tuned_bytes - earlier_bytes
        return Layer(index, task.node.source_names, describe(task.node), bodies, own_bytes)

    def _copy(self, to: Tensor, source: Tensor, name: str) -> str:
        """A constant that is the same byte throughout needs no place in flash."""
        if source.data is not None and len(byte := set(source.data.tobytes())) == 1:
            return f"AOTC_MEMSET({self.addresses.start(to, name)}, {byte.pop()}, {source.type.nbytes});"
        addresses = f"{self.addresses.start(to, name)}, {self.addresses.start(source, name)}"
        if not (source.is_constant or row_bytes(to) % 4 or row_bytes(source) % 4):
            self.addresses.use("aotc_copy_words")
            return f"aotc_copy_words({addresses}, {source.type.nbytes // 4});"
        return f"AOTC_MEMCPY({addresses}, {source.type.nbytes});"

    def _loop(self, index: int, kernel: LoopKernel, body: "LayerWriter") -> list[str]:
        stem, loop, node = f"{self._stem}{index}", kernel.loop, kernel.job.node
        self.functions += body.functions
        self.parameter_words += body.parameter_words
        self.fetched_bytes += body.fetched_bytes * (1 if kernel.body.holds_shares else loop.steps)
        frame_bytes = _LOOP_FRAME_BYTES + (4 + _ROWS_BYTES) * len(kernel.operands)
        self.kernel_stack_bytes = max(self.kernel_stack_bytes, frame_bytes + body.kernel_stack_bytes)
        (sliced, initial, _), (stacked, carried) = loop.split_operands(node.inputs), loop.split_results(node.outputs)
        sequences, lines, ports = list(dict.fromkeys([*sliced, *stacked])), [], []
        for position, tensor in enumerate(kernel.operands):
            is_stepped = position < len(sliced) or tensor in stacked
            row = f"aotc_row(&sequences[{sequences.index(tensor)}], y)" if is_stepped else None
            ports.append(row or self.addresses.start(tensor, f"{stem}_in{position}"))
        if sequences:
            self.addresses.use("aotc_row")
            lines += array(
                "const aotc_rows sequences",
                [str(self.addresses.rows(x, f"{stem}_sequence{i}")) for i, x in enumerate(sequences)],
            )
        copies = [self._copy(to, source, f"{stem}_initial") for to, source in zip(carried, initial, strict=True)]
        if start := copies + body._prefetches():
            lines += ["if (first == 0) {", *indented(start), "}"]
        step = array(f"int8_t *const {body.addresses.ports}", ports)
        for each in body.program.plan.steps:
            layer, rows = body.layers[each.layer], body.program.kernel_rows(each)
            call = f"{layer.function}({self.addresses.arenas}, {body.addresses.ports}, {rows.start}, {rows.stop});"
            step += [call] if layer in body.functions else layer.bodies[Builds.ALL]
        return [*lines, "for (int y = first; y < end; y++) {", *indented(step), "}"]

    def _prefetches(self) -> list[str]:
        """What the loop around this body fetches before its first step."""
        sites = [pair for each in self._sites.values() for pair in each.items() if pair[1].is_prefetched]
        both, tuned, portable = (
            [str(fetch) for builds, site in sites if builds is kind for fetch in site.fetches]
            for kind in (Builds.ALL, Builds.TUNED, Builds.PORTABLE)
        )
        return both + (["#if AOTC_TUNED", *tuned, "#else", *portable, "#endif"] if tuned or portable else [])

    def _fetches(self, index: int, kernel: Kernel, prefix: str, builds: Builds) -> dict[str, Fetch]:
        """By the contents of each array."""
        found: dict[str, Fetch] = {}
        if buffer := self.program.lowered.shares.get(self.program.lowered.tasks[index]):
            start, offsets = self.program.plan.address(buffer), share_of(kernel).offsets
            for field, data in arrays_of(kernel.emitted.parameters):
                name = self.constants.add(data, f"{prefix}_{field.replace('.', '_')}", builds, is_fetched=True)
                key = content_key(data)
                found[key] = Fetch(start.plus(offsets[key]), name, data.nbytes)
        self.fetched_bytes += (Builds.TUNED in builds) * sum(each.nbytes for each in found.values())
        return found

    def _site(self, index: int, kernel: Kernel, builds: Builds) -> Site:
        call, stem, struct, fields = kernel.emitted, f"{self._stem}{index}", None, []
        prefix = f"{stem}_portable" if builds is Builds.PORTABLE else stem
        fetches = self._fetches(index, kernel, prefix, builds)
        if call.parameters:
            self.definitions.add([struct := call.parameters.definition()], builds)
            fields = self._fields(call.parameters, prefix, builds, fetches)
        self.definitions.add([call.function, *call.routines], builds)
        last = kernel.job.node.outputs[0]
        operands = [
            self.addresses.rows(tensor, f"{stem}_out" if tensor is last else f"{stem}_in{position}", builds)
            for position, tensor in enumerate(kernel.operands)
        ]
        stack_bytes = call.stack_bytes + _ROWS_BYTES * len(operands)
        if call.parameters and (fetches or (Builds.TUNED in builds and self.program.could_stage(index))):
            stack_bytes += call.parameters.nbytes()  # under any plan, so that what is left for the arena is known
        self.kernel_stack_bytes = max(self.kernel_stack_bytes, stack_bytes)
        scratch = self.program.plan.address(index) if kernel.scratch_bytes else None
        return Site(
            call.function.name,
            struct.name if struct else None,
            fields,
            operands,
            scratch,
            self._staging(index, kernel, builds),
            list(fetches.values()),
            self.program.lowered.holds_shares,
        )

    def _staging(self, index: int, kernel: Kernel, builds: Builds) -> Staging | None:
        if builds is not Builds.TUNED or index not in self.program.plan.staged or not (found := stageable(kernel)):
            return None
        self.definitions.add([copy := assembled(found.copy)], builds)
        layer = self.program.lowered.problem.layers[index]
        address = self.program.plan.address(index).plus(layer.staging_offset)
        return Staging(found.field, address, layer.footprint.stageable_bytes, copy.name)

    def _share_functions(self) -> None:
        groups, members = list(alike_groups(self._sites)), np.zeros(len(self.layers), np.int64)
        for group in groups:
            members[group] = range(len(group))
        for group in groups:
            table = self.constants.add(members.astype(np.min_scalar_type(members.max())), "aotc_members", Builds.ALL)
            first, merged = self.layers[group[0]], {self.layers[index] for index in group}
            bodies = {
                builds: table_driven([self._sites[index][builds] for index in group], table) for builds in first.bodies
            }
            shared = replace(first, bodies=bodies, serves=tuple(group))
            self.functions = [shared if x is first else x for x in self.functions if x is first or x not in merged]
            for index in group:
                self.layers[index] = replace(self.layers[index], function=first.function)

    def _fields(self, struct: Struct, prefix: str, builds: Builds, fetches: Mapping[str, Fetch]) -> list[str]:
        """Designated initialisers, each nested struct on lines of its own."""
        lines: list[str] = []
        plain: list[str] = []
        for field, value in struct.values().items():
            if isinstance(value, Struct):
                inner = self._fields(value, f"{prefix}_{field}", builds, fetches)
                lines += [*wrapped(plain), f"    .{field} = {{", *(f"    {line}" for line in inner), "    },"]
                plain = []
            else:
                plain.append(f".{field} = {self._value(value, f'{prefix}_{field}', builds, fetches)},")
                self.parameter_words += (Builds.TUNED in builds) * (_WORDS_TO_SET_A_FIELD if fetches else 1)
        return lines + wrapped(plain)

    def _value(self, value: Any, name: str, builds: Builds, fetches: Mapping[str, Fetch]) -> str:
        if isinstance(value, np.ndarray) and value.ndim:
            if fetches and value.size:
                return f"(const void *)({spelled(fetches[content_key(value)].to)})"
            return self.constants.add(value, name, builds) if value.size else "NULL"
        if isinstance(value, Routine):
            return assembled(value).name
        return "NULL" if value is None else literal(np.asarray(value).item())
