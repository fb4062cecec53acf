"""Says what pruning saved and what the limits cost."""

from collections import Counter

from aotc.compiler.fitting import Fit
from aotc.ir import Graph
from aotc.kernels.lowering import Lowering
from aotc.kernels.selection import Preferences
from aotc.ops.fused import stages_of
from aotc.ops.loop import from_inside
from aotc.passes.legalize import split_batches
from aotc.plan import Planner

_LAYERS_NAMED = 3


def limit_notes(fit: Fit) -> list[str]:
    if fit.slowdown is None:
        return []
    return [f"Fitting the limits costs an estimated {max(fit.slowdown, 0):.1%} more cycles than the fastest plan."]


def pruning_notes(unpruned: Graph, pruned: Graph, fit: Fit) -> list[str]:
    """Retraining can bring channels back, so users need to know how much room that would take."""
    unpruned, program, memory = from_inside(split_batches, unpruned), fit.emitter.program, fit.emitter.memory
    before, after = _filters(unpruned), _filters(pruned)
    removed = before - after
    if not removed:
        return []
    most = ", ".join(f"{label!r} {count} of {before[label]}" for label, count in removed.most_common(_LAYERS_NAMED))
    flash = memory.flash_estimate + _constant_bytes(unpruned) - _constant_bytes(program.graph)
    streams_input, keeps_inputs = bool(program.lowered.streamed_input), program.lowered.keeps_inputs
    lowering = Lowering(unpruned, [], streams_input=streams_input, keeps_inputs=keeps_inputs)
    live_bytes = Planner(lowering.lower(Preferences(0)).problem).balanced_estimate.live_bytes
    ram = memory.ram + max(0, live_bytes - program.plan.live_bytes)
    return [
        f"Removed {removed.total():,} of {before.total():,} channels that cannot affect an output (most from {most}).",
        f"Retraining can bring them back. Unpruned, the model takes {unpruned.multiplications:,} multiplications "
        f"instead of {program.graph.multiplications:,}, and an estimated {round(flash, -2):,} bytes of flash "
        f"and {round(ram, -2):,} of RAM.",
    ]


def _filters(graph: Graph) -> Counter[str]:
    linear = (node for node in graph.walk() if stages_of(node.op)[0].has_filters)
    return Counter({node.label: node.inputs[1].shape[0] for node in linear})


def _constant_bytes(graph: Graph) -> int:
    """With a multiplier and a shift for each scale."""
    constants = {tensor for node in graph.walk() for tensor in node.inputs if tensor.is_constant}
    return sum(tensor.type.nbytes + 5 * tensor.type.scales.size for tensor in constants)
