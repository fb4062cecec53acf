"""Prints what each class of layer costs, in modelled cycles for each multiplication or element, and its worst layer.

Classes come in the order of their share, which is the mean over the models of what they take of each one's cycles.
A layer of under 2,000 cycles counts in its class's total, but is never the worst: its call is most of its cost.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass

from aotc import AotcError
from aotc.compiler.pipeline import build
from aotc.ir import Node
from aotc.ops.fused import unfuse
from aotc.ops.linear import Conv
from bench.cache import Cache, default_folder
from bench.costs import costs_of
from bench.workloads import Workload, add_workload_arguments, chosen_workloads, exit_with

LEAST_CYCLES = 2_000
THIN = 8  # channels, on either side


@dataclass(frozen=True)
class Sample:
    kind: str
    unit: str
    work: int
    cycles: int
    share: float  # of its model's cycles
    place: str


def kind_of(node: Node) -> str:
    first = unfuse(node)[0]
    kind = first.op.name
    if isinstance(first.op, Conv):
        filters, *taps, depth = first.inputs[1].shape
        is_depthwise = depth == 1 < first.inputs[0].shape[-1]
        kind = "depthwise" if is_depthwise else "pointwise" if max(taps) == 1 else kind
        kind += ", thin" * ((filters if is_depthwise else min(filters, depth)) < THIN)
    return f"{kind} ({node.inputs[0].type.dtype})"


def samples_of(workload: Workload, cache: Cache) -> list[Sample]:
    """None of a model that is refused, or that has no integer layer."""
    try:
        built = build(workload.model, workload.options)
    except AotcError:
        return []
    if not any(x.type.quant for node in built.program.graph.walk() for x in node.inputs):
        return []
    samples, layers = [], costs_of(built, workload, cache)
    total = sum(layer.metered for layer in layers)
    for layer in layers:
        products = layer.node.op.multiplications(*layer.node.input_types)
        elements = max(x.type.elements for x in (*layer.node.inputs, *layer.node.outputs) if not x.is_constant)
        unit, place = "MAC" if products else "element", f"{workload.model.stem}: {layer.description}"
        samples.append(
            Sample(kind_of(layer.node), unit, products or elements, layer.metered, layer.metered / total, place)
        )
    return samples


def table(samples: list[Sample]) -> Iterator[str]:
    classes = defaultdict(list)
    for sample in samples:
        classes[sample.kind, sample.unit].append(sample)
    shares = {key: sum(each.share for each in own) for key, own in classes.items()}
    yield "| Class | Layers | Share | Per | Overall | Worst | Where |\n|---|--:|--:|---|--:|--:|---|"
    for (kind, unit), own in sorted(classes.items(), key=lambda each: -shares[each[0]]):
        share = shares[kind, unit] / sum(shares.values())
        if large := [each for each in own if each.cycles >= LEAST_CYCLES]:
            cycles, worst = sum(each.cycles for each in own), max(large, key=lambda each: each.cycles / each.work)
            figures = f"{cycles / sum(each.work for each in own):.2f} | {worst.cycles / worst.work:.2f}"
            yield f"| {kind} | {len(own)} | {share:.1%} | {unit} | {figures} | {worst.place.replace(' | ', ', ')} |"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add_workload_arguments(parser)
    arguments, cache = parser.parse_intermixed_args(), Cache(default_folder())
    by_core = defaultdict[str, list[Sample]](list)
    with ProcessPoolExecutor(max(1, arguments.jobs)) as pool:
        for workload, job in [(each, pool.submit(samples_of, each, cache)) for each in chosen_workloads(arguments)]:
            by_core[workload.core] += job.result()
    for core, samples in by_core.items():
        print(f"## {core}\n", *table(samples), "", sep="\n")
    return not any(by_core.values())


if __name__ == "__main__":
    exit_with(main)
