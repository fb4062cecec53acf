"""Renders NAME.h, NAME.c and NAME_weights.c."""

import zlib
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from aotc.asm import Routine
from aotc.asm.tuning.alignment import with_aligned_loops, within_cache
from aotc.asm.tuning.ordering import ordered_for
from aotc.emit_c.alike import MEMBER_BYTES
from aotc.emit_c.layers import LayerWriter
from aotc.emit_c.lines import spelled
from aotc.emit_c.ports import Ports, aliases
from aotc.emit_c.program import Program
from aotc.emit_c.resets import reset_lines
from aotc.emit_c.rings import FORMULA_CODE_BYTES, has_formulas
from aotc.emit_c.schedule import REPEATS_CODE_BYTES, tabulate
from aotc.emit_c.shared import Builds
from aotc.emit_c.signature import Memory, Signature
from aotc.emit_c.text import GENERATED_MARK, Draft, comment
from aotc.ir import Array, row_count
from aotc.kernels.code import Definition, c_type, naked_function, templates_in
from aotc.kernels.literals import literal
from aotc.kernels.rows import row_bytes
from aotc.plan import ARENA_ALIGNMENT
from aotc.targets.boards import Board
from aotc.targets.cores import Target, assumptions
from aotc.targets.memories import Cache
from aotc.targets.places import MAIN_RAM, Places

_TEMPLATES = Path(__file__).parent / "templates"
_BUILD_ID = "\1"  # holds its place until the text has been hashed
_DISPATCH_STACK_BYTES = 128  # the entry point, the step and the layer, and a C library or division routine at the end
# For the estimate of the code's size, from linked images.
_BYTES_PER_LAYER, _BYTES_OF_LIBRARY = 80, 500


@dataclass(frozen=True)
class Settings:
    name: str
    target: Target
    weights_section: str | None = None
    kernels_section: str | None = None
    sample_rate: int | None = None
    board: Board | None = None
    places: Places = field(default_factory=Places)
    ports: Ports | None = None  # if not the final graph's: reshaping images for speed hides their layouts


class Emitter:
    """Making one is cheap, and tells the memory that the model needs. The text is rendered on demand."""

    def __init__(self, program: Program, settings: Settings) -> None:
        self.program, self.settings = program, settings
        self._writer = writer = LayerWriter(program)
        self.layers = writer.layers
        graph, streamed = program.graph, program.lowered.streamed_input
        self._inputs, self._outputs = settings.ports or Ports.of(graph)
        self._context: dict[str, Any] = {
            "input_addresses": [] if streamed else [writer.addresses.start(tensor, "") for tensor in graph.inputs],
            "output_addresses": [
                writer.addresses.start(tensor, f"aotc_output{i}_values")
                for i, tensor in enumerate(graph.outputs.values())
            ],
            "schedule": self._schedule(),
            "reset": self._reset(),
            "stream": self._stream(),
        }

    @cached_property
    def memory(self) -> Memory:
        writer, schedule = self._writer, self._context["schedule"]
        definitions = writer.definitions.used_in(Builds.TUNED)
        code = sum(each.estimated_bytes for each in definitions) + 4 * writer.parameter_words
        code += MEMBER_BYTES * sum(len(each.serves) for each in writer.functions)
        if has_formulas(self.program.all_rings):
            code += FORMULA_CODE_BYTES * sum(each.source.count("aotc_row(") for each in definitions)
        if schedule and schedule["repeats"]:
            code += REPEATS_CODE_BYTES
        places, in_section = self.settings.places, self.weights_section_bytes
        copied = (places.weights_memory == MAIN_RAM) * in_section
        copied += (places.kernels_memory == MAIN_RAM) * sum(each.estimated_bytes for each in definitions)
        return Memory(
            arena=self.program.plan.arena_bytes,
            state=self.program.state_bytes,
            stack=_DISPATCH_STACK_BYTES + writer.kernel_stack_bytes,
            constants=writer.constants.tuned_bytes,
            code_estimate=int(round(code + _BYTES_PER_LAYER * len(writer.functions) + _BYTES_OF_LIBRARY, -2)),
            copied=copied + sum(self.movable[name] for name in self.program.residents),
            slow_arena=self.program.plan.slow_bytes,
            external=places.weights_are_external * in_section,
        )

    @property
    def weights_section_bytes(self) -> int:
        """All the constants, or else those that are fetched."""
        constants = self._writer.constants.used_in(Builds.TUNED)
        return sum(each.data.nbytes for each in constants if each.is_fetched == self.settings.places.fetches)

    @property
    def fetched_bytes(self) -> int:
        """In one run."""
        return self._writer.fetched_bytes

    @cached_property
    def movable(self) -> dict[str, int]:
        """What could be copied to RAM, and the most that it would take there. C cannot, as its size is not known."""
        if not (board := self.settings.board) or not any(x.is_tuned for x in self.program.lowered.walk()):
            return {}
        found, writer = dict[str, int](), self._writer
        if board.ram.sections.code and not self.settings.kernels_section:
            for each in writer.definitions.used_in(Builds.TUNED):
                if each.routine:
                    nbytes = self._laid_out(each.routine).code_bytes
                    found[each.name] = nbytes + -nbytes % 4 + 4  # and a return or a trap that the compiler adds
        if board.ram.sections.constants and not self.settings.weights_section:
            constants = writer.constants.used_in(Builds.TUNED)
            found |= {x.key: x.data.nbytes + -x.data.nbytes % 4 + x.alignment - 4 for x in constants}
        return found

    @cached_property
    def signature(self) -> Signature:
        build_id = 0
        for text in (text for draft in self._drafts.values() for text in (draft.text, *draft.quoted)):
            build_id = zlib.crc32(text.encode(), build_id)
        return replace(self._interface, build_id=build_id)

    @cached_property
    def _interface(self) -> Signature:
        """All but the build's ID, which is a hash of text that is written from this."""
        lowered = self.program.lowered
        return Signature(
            name=self.settings.name,
            target=self.settings.target.name,
            inputs=self._inputs,
            outputs=self._outputs,
            memory=self.memory,
            steps=len(self.program.plan.steps),
            keeps_inputs=lowered.keeps_inputs,
            streams_input=lowered.streamed_input is not None,
            build_id=0,
            sample_rate=self.settings.sample_rate,
            fetches_weights=self.settings.places.fetches,
        )

    @cached_property
    def files(self) -> dict[str, str]:
        name, build_id = self.settings.name, f"0x{self.signature.build_id:08x}u"
        files = {}
        for end, draft in self._drafts.items():
            files[name + end] = replace(draft, text=draft.text.replace(_BUILD_ID, build_id)).named(name)
            draft.quoted.clear()  # or else the text of all the weights would be held twice
        return files

    @cached_property
    def _drafts(self) -> dict[str, Draft]:
        """By the end of each file's name."""
        return {
            ".h": self._render("header.h.j2", signature=self._interface),
            ".c": self._render("model.c.j2"),
            "_weights.c": self._render("weights.c.j2"),
        }

    def _laid_out(self, routine: Routine, cache: Cache | None = None) -> Routine:
        """Assembly is given its last order and layout here, once it is known to be wanted."""
        routine = ordered_for(routine, self.settings.target.tuning)
        if not routine.isa.aligns_loops:
            return routine
        routine = with_aligned_loops(routine)
        return within_cache(routine, cache.bytes, cache.line_bytes) if cache else routine

    def _source_of(self, definition: Definition) -> str:
        routine, name, board = definition.routine, definition.name, self.settings.board
        if not routine:
            return definition.source
        if name in self.program.residents:
            return naked_function(self._laid_out(routine), name, "AOTC_ASSEMBLY AOTC_CODE_IN_RAM")
        cache = board.all_memories[self.settings.places.kernels_memory].cache if board else None
        return naked_function(self._laid_out(routine, cache), name)

    def _render(self, template: str, **context: Any) -> Draft:
        draft, used = Draft(), {choice.best.instruction_set for choice in self.program.lowered.walk()}
        writer = self._writer
        draft.text = (
            templates_in(_TEMPLATES)
            .get_template(template)
            .render(
                self._context | context,
                settings=self.settings,
                inputs=self._inputs,
                outputs=self._outputs,
                aliases=[aliases(self._inputs), aliases(self._outputs)],
                is_spread=bool(self.program.plan.slow_bytes),
                has_state=bool(self.program.graph.states),
                assumptions=assumptions(each for each in self.settings.target.instruction_sets if each in used),
                source_of=self._source_of,
                residents=self.program.residents,
                layers=writer.layers,
                functions=writer.functions,
                definitions=writer.definitions,
                constants=writer.constants,
                offset_t=f"{writer.addresses.offset_dtype.name}_t",
                Builds=Builds,
                ARENA_ALIGNMENT=ARENA_ALIGNMENT,
                MARK=GENERATED_MARK,
                build_id=_BUILD_ID,
                c_type=c_type,
                literal=literal,
                verbatim=draft.verbatim,
                quote=lambda words: draft.verbatim(comment(words)),
            )
        )
        return draft

    def _schedule(self) -> dict[str, Any] | None:
        program, constants = self.program, self._writer.constants
        if not program.plan.steps:
            return None
        bands = ((step.layer, program.kernel_rows(step)) for step in program.plan.steps)
        steps, repeats = tabulate(np.array([(layer, rows.start, rows.stop) for layer, rows in bands]))

        def table(data: Array, name: str) -> dict[str, Any]:
            return {"name": constants.add(data, name, Builds.ALL), "type": f"{data.dtype.name}_t", "rows": len(data)}

        return table(steps, "aotc_schedule") | {"repeats": None if repeats is None else table(repeats, "aotc_repeats")}

    def _reset(self) -> list[str]:
        lines, heads = [], self.program.heads
        for index, state in enumerate(self.program.graph.states):
            store = partial(self._writer.constants.add, name=f"aotc_state{index}_initial", builds=Builds.ALL)
            lines += reset_lines(self.program.state_offsets[state.current], state.initial, store)
        return lines + [f"AOTC_MEMSET(state + {heads.start}, 0, {len(heads)});"] * bool(heads)

    def _stream(self) -> dict[str, Any] | None:
        lowered = self.program.lowered
        if not (lowered.streamed_input and lowered.cursor):
            return None
        self._writer.addresses.use("aotc_row")
        return {
            "cursor": spelled(self.program.plan.address(lowered.cursor)),
            "rows": self._writer.addresses.rows(lowered.streamed_input, "aotc_input0"),
            "row_count": row_count(lowered.streamed_input.shape),
            "row_bytes": row_bytes(lowered.streamed_input),
        }
