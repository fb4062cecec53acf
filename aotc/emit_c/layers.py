"""Each task as a C function, together with all the code and constants that those need."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from aotc.asm import Routine
from aotc.emit_c.program import Program
from aotc.emit_c.rings import Formula, row_function
from aotc.emit_c.shared import Builds, Constants, Definitions
from aotc.ir import Array, Tensor
from aotc.kernels.code import Definition, Struct, assembled, support
from aotc.kernels.contract import Kernel
from aotc.kernels.literals import literal
from aotc.kernels.lowering import Commit, Receive, Task
from aotc.kernels.rows import row_bytes
from aotc.kernels.selection import describe

_LINE_LENGTH = 116
_ROWS_BYTES = 12  # of an aotc_rows on the stack


@dataclass(frozen=True)
class Layer:
    index: int
    names: tuple[str, ...]
    description: str
    bodies: dict[Builds, list[str]]  # lines of C
    constant_bytes: int = 0  # on the target's own core, less what it shares with earlier layers


class LayerWriter:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.constants, self.definitions = Constants(), Definitions(*row_function(program.rings.values()))
        self.offset_dtype = np.dtype(np.uint16 if program.plan.arena_bytes <= 1 << 16 else np.uint32)
        self._ring_names: dict[Formula, str] = {}
        self.kernel_stack_bytes = 0
        self.parameter_words = 0  # in a build for the target's own core
        self.layers = [self._layer(index, task) for index, task in enumerate(program.lowered.tasks)]

    def address(self, tensor: Tensor, name: str, builds: Builds = Builds.ALL) -> str:
        """A C expression for where a contiguous tensor starts. `name` is for its contents, if it is a constant."""
        root, offset = self.program.lowered.views[tensor]
        if root.data is not None:
            return _plus(f"(int8_t *){self.constants.add(root.data, name, builds)}", offset)
        if root in self.program.state_offsets:
            return _plus("state", self.program.state_offsets[root] + offset)
        return _plus("arena", self.program.row_offsets(tensor)[0])

    def rows(self, tensor: Tensor, name: str, builds: Builds = Builds.ALL) -> str:
        """An initialiser for an aotc_rows."""
        self.use("aotc_rows", builds)
        if self.program.is_contiguous(tensor):
            return f"{{{self.address(tensor, name, builds)}, NULL, {row_bytes(tensor)}}}"
        offsets, ring = self.program.row_offsets(tensor), self.program.rings.get(tensor)
        if isinstance(ring, Formula):
            formula = f"(const void *)&{self._ring(ring, builds)}"
            return f"{{{_plus('arena', offsets.min())}, {formula}, {row_bytes(tensor)}}}"
        listed = offsets[: ring.rows] if ring else offsets
        table = self.constants.add(listed.astype(self.offset_dtype), f"{name}_rows", builds)
        return f"{{arena, {table}, {-ring.rows if ring else 0}}}"

    def use(self, helper: str, builds: Builds = Builds.ALL) -> None:
        self.definitions.add(filter(None, [support(helper)]), builds)

    def _ring(self, ring: Formula, builds: Builds) -> str:
        name = self._ring_names.setdefault(ring, f"aotc_ring{len(self._ring_names)}")
        source = f"static const aotc_ring {name} = {{{', '.join(f'{field}u' for field in ring)}}};"
        self.use("aotc_row", builds)
        self.definitions.add([Definition(name, source)], builds)
        return name

    def _layer(self, index: int, task: Task) -> Layer:
        if isinstance(task, Receive):
            return Layer(index, (task.input.name,), "rows from the caller", {})
        if isinstance(task, Commit):
            to, source = (
                self.address(each, f"aotc_layer{index}_next") for each in (task.state.current, task.state.next)
            )
            body = ["(void)first, (void)end;", f"AOTC_MEMCPY({to}, {source}, {task.state.next.type.nbytes});"]
            return Layer(index, (task.state.current.name,), "keeps the state for the next run", {Builds.ALL: body})
        kernels = (
            {Builds.TUNED: task.best, Builds.PORTABLE: task.portable} if task.is_tuned else {Builds.ALL: task.best}
        )
        earlier_bytes = self.constants.tuned_bytes
        bodies = {builds: self._call(index, kernel, builds) for builds, kernel in kernels.items()}
        own_bytes = self.constants.tuned_bytes - earlier_bytes
        return Layer(index, task.node.source_names, describe(task.node), bodies, own_bytes)

    def _call(self, index: int, kernel: Kernel, builds: Builds) -> list[str]:
        call, stem, lines = kernel.emit(), f"aotc_layer{index}", []
        prefix = f"{stem}_portable" if builds is Builds.PORTABLE else stem
        if call.parameters:
            struct = call.parameters.definition()
            self.definitions.add([struct], builds)
            lines += [f"static const {struct} p = {{", *self._fields(call.parameters, prefix, builds), "};"]
        self.definitions.add([call.function, *call.routines], builds)
        last = kernel.job.node.outputs[0]
        operands = [
            self.rows(tensor, f"{stem}_out" if tensor is last else f"{stem}_in{position}", builds)
            for position, tensor in enumerate(kernel.operands)
        ]
        self.kernel_stack_bytes = max(self.kernel_stack_bytes, call.stack_bytes + _ROWS_BYTES * len(operands))
        scratch = _plus("arena", self.program.plan.scratch_offsets[index]) if kernel.scratch_bytes else "NULL"
        one_line = [f"const aotc_rows tensors[] = {{{', '.join(operands)}}};"]
        several = ["const aotc_rows tensors[] = {", *_wrapped([f"{each}," for each in operands]), "};"]
        lines += one_line if len(one_line[0]) <= _LINE_LENGTH else several
        return [*lines, f"{call.function}({'&p' if call.parameters else 'NULL'}, tensors, {scratch}, first, end);"]

    def _fields(self, struct: Struct, prefix: str, builds: Builds) -> list[str]:
        """Designated initialisers, each nested struct on lines of its own."""
        lines: list[str] = []
        plain: list[str] = []
        for field, value in struct.values().items():
            if isinstance(value, Struct):
                inner = self._fields(value, f"{prefix}_{field}", builds)
                lines += [*_wrapped(plain), f"    .{field} = {{", *(f"    {line}" for line in inner), "    },"]
                plain = []
            else:
                plain.append(f".{field} = {self._value(value, f'{prefix}_{field}', builds)},")
                self.parameter_words += Builds.TUNED in builds
        return lines + _wrapped(plain)

    def _value(self, value: Any, name: str, builds: Builds) -> str:
        if isinstance(value, np.ndarray) and value.ndim:
            return self.constants.add(value, name, builds) if value.size else "NULL"
        if isinstance(value, Routine):
            return assembled(value).name
        return "NULL" if value is None else literal(np.asarray(value).item())


def _plus(base: str, offset: int | Array) -> str:
    return f"{base} + {offset}" if offset else base


def _wrapped(words: list[str]) -> list[str]:
    lines: list[str] = []
    for word in words:
        if lines and len(lines[-1]) + len(word) < _LINE_LENGTH - 8:
            lines[-1] += f" {word}"
        else:
            lines.append(f"    {word}")
    return lines
