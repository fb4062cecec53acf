"""Where rows disagree with the assembler. Each check takes the forms of some rows, and gives (row, complaint)."""

from dataclasses import replace

from aotc.asm import SP, Address, Label
from aotc.asm.instructions import Instruction, Opcode, Pipe, Timing
from aotc.asm.operands import Indexing
from tests.support.asm import assembler
from tests.support.asm.samples import AHEAD, BEHIND, accepted, routine, variants

_ANY = range(-(2**16), 2**16)


def wrong_sizes(machine, forms):
    yield from ((opcode, "does not assemble") for opcode, samples in forms.items() if not samples)
    samples = [variant for samples in forms.values() for form in samples for variant in variants(form)]
    for sample, size in accepted(machine, samples).items():
        if sample.instruction.size() != size:
            yield sample.opcode, f"{sample.text} takes {size} bytes"


def wrong_reaches(machine, forms):
    """Tries offsets and steps at each end of what a row declares, just beyond, and between two that it has."""
    probes = {}
    for opcode, samples in forms.items():
        if "a" not in opcode.signature:
            continue
        place, lax = opcode.signature.index("a"), replace(opcode, offsets=_ANY, stack_offsets=_ANY, steps=_ANY)
        for form in [each for each in samples if isinstance(each.operands[place].offset, int)][:1]:
            base = form.operands[place].base
            reaches = [(base, Indexing.OFFSET, opcode.offsets)]
            reaches += [(SP, Indexing.OFFSET, opcode.stack_offsets)] if opcode.stack_offsets else []
            # Armv6-M has no steps, but the assembler makes a load multiple of one.
            reaches += [(base, Indexing.POST_INCREMENT, opcode.steps)] if "it" in machine.prefixes else []
            for base, indexing, reach in reaches:
                ends = (reach[0], reach[-1]) if reach else (8,)
                for offset in {end + beyond for end in ends for beyond in (-reach.step, -1, 0, 1, reach.step)} - {0}:
                    probe = replace(form.with_operands({place: Address(base, offset, indexing)}), opcode=lax)
                    probes[probe] = opcode, offset in reach
    taken = accepted(machine, probes)
    for probe, (opcode, is_declared) in probes.items():
        if is_declared != (probe in taken):
            yield opcode, f"{probe.text} {'does not assemble' if is_declared else 'assembles too'}"


def wrong_branches(machine, forms):
    """Puts each branch at the distances from its target where a short form may end."""
    routines = []
    for form in (each for samples in forms.values() for each in samples if not each.prefix):
        if not isinstance(target := form.instruction.target, Label):
            continue
        for nbytes in (reach + beyond for reach in (256, 2048) for beyond in range(-8, 6, 2)):
            gap = Instruction(Opcode(f".space {nbytes}", "", Timing(Pipe.ALU), size=nbytes), ())
            body = [gap, form.instruction] if target == BEHIND else [form.instruction, gap]
            routines.append((form, nbytes, routine(machine.isa, (BEHIND, body), (AHEAD, []))))
    for (form, nbytes, each), size in zip(routines, routine_sizes(machine, [r for *_, r in routines]), strict=True):
        is_out_of_reach = size is None and not form.opcode.is_narrow
        if size != each.code_bytes and not is_out_of_reach:
            yield form.opcode, f"{form.text} over {nbytes} bytes makes {size}, not {each.code_bytes}"


def routine_sizes(machine, routines):
    return assembler.sizes(machine, [("", "; ".join(line for line, _ in each.lines()), "") for each in routines])
