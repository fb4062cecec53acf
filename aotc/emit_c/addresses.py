"""Spells in C where a tensor and its rows are, and keeps the tables and helpers that this takes."""

from typing import Any

import numpy as np

from aotc.emit_c.alike import InArena
from aotc.emit_c.lines import BASES, plus, spelled
from aotc.emit_c.program import Program
from aotc.emit_c.rings import Formula, row_function
from aotc.emit_c.shared import Builds, Constants, Definitions
from aotc.ir import Tensor
from aotc.kernels.code import Definition, support
from aotc.kernels.rows import row_bytes


class Addresses:
    def __init__(self, program: Program, outer: "Addresses | None" = None) -> None:
        """Those of a loop's body share the code and the constants of the `outer` ones."""
        self.program = program
        self.constants: Constants = outer.constants if outer else Constants()
        self.definitions: Definitions = outer.definitions if outer else Definitions(*row_function(program.all_rings))
        own_dtype = np.dtype(np.uint16 if program.greatest_row_offset <= 1 << 16 else np.uint32)
        self.offset_dtype: np.dtype[Any] = outer.offset_dtype if outer else own_dtype
        self._ring_names: dict[Formula, str] = outer._ring_names if outer else {}
        self.ports: str = (f"inner_{outer.ports}" if outer.ports else "ports") if outer else ""
        self.arenas: str = outer.arenas if outer else ", ".join([*BASES.values()][: 1 + bool(program.plan.slow_bytes)])

    def start(self, tensor: Tensor, name: str, builds: Builds = Builds.ALL) -> str:
        """A C expression for where a contiguous tensor starts. `name` is for its contents, if it is a constant."""
        root, offset = self.program.lowered.views[tensor]
        if root.data is not None:
            return plus(f"(int8_t *){self.constants.add(root.data, name, builds)}", offset)
        if root in self.program.lowered.ports:
            return plus(f"{self.ports}[{self.program.lowered.ports[root]}]", offset)
        if root in self.program.lowered.state_rings:
            window, (row, column) = self.program.windows[root], divmod(offset, row_bytes(root))
            return f"state + {window.offset + column} + *({window.rows_from(self.slots(root, builds), row)})"
        if root in self.program.state_offsets:
            return plus("state", self.program.state_offsets[root] + offset)
        return spelled(self.program.address(tensor))

    def rows(self, tensor: Tensor, name: str, builds: Builds = Builds.ALL) -> InArena | str:
        """An initialiser for an aotc_rows."""
        self.use("aotc_rows", builds)
        root, offset = self.program.lowered.views[tensor]
        if root in self.program.lowered.state_rings and tensor.type.nbytes > row_bytes(root):
            window = self.program.windows[root]
            table = window.rows_from(self.slots(root, builds), offset // row_bytes(root))
            return f"{{{plus('state', window.offset)}, {table}, 0}}"
        if self.program.is_contiguous(tensor):
            if root in self.program.lowered.buffers:
                return InArena(self.program.address(tensor), row_bytes(tensor))
            return f"{{{self.start(tensor, name, builds)}, NULL, {row_bytes(tensor)}}}"
        offsets, ring = self.program.row_offsets(tensor), self.program.rings.get(tensor)
        base = BASES[self.program.address(tensor).arena]
        if isinstance(ring, Formula):
            formula = f"(const void *)&{self._ring(ring, builds)}"
            return f"{{{plus(base, offsets.min())}, {formula}, {row_bytes(tensor)}}}"
        listed = offsets[: ring.rows] if ring else offsets
        table = self.constants.add(listed.astype(self.offset_dtype), f"{name}_rows", builds)
        return f"{{{base}, {table}, {-ring.rows if ring else 0}}}"

    def use(self, helper: str, builds: Builds = Builds.ALL) -> None:
        self.definitions.add(filter(None, [support(helper)]), builds)

    def slots(self, ring: Tensor, builds: Builds) -> str:
        self.use("aotc_load_word", builds)
        window = self.program.windows[ring]
        return self.constants.add(window.slot_offsets.astype(self.offset_dtype), f"aotc_slots{window.offset}", builds)

    def _ring(self, ring: Formula, builds: Builds) -> str:
        name = self._ring_names.setdefault(ring, f"aotc_ring{len(self._ring_names)}")
        source = f"static const aotc_ring {name} = {{{', '.join(f'{field}u' for field in ring)}}};"
        self.use("aotc_row", builds)
        self.definitions.add([Definition(name, source)], builds)
        return name
