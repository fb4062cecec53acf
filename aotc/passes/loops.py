"""Takes out of loops what they need not do, and brings them into the form that is compiled."""

import operator
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import compress

from aotc.ir import Graph, GraphBuilder, Node, Tensor
from aotc.ops.linear import Dense
from aotc.ops.loop import Loop, body_of, step_of, swapping_batch_and_time
from aotc.ops.movement import Concat, Reshape, Slice
from aotc.ops.tail import ACCUMULATORS
from aotc.passes.reshapes import reshaped, unreshaped
from aotc.passes.rewrite import Rewriter, rewrite


def open_loops(graph: Graph) -> Graph:
    """Puts constant operands into the body, where its kernels can pack them. A single step needs no loop at all."""

    def opened(rewriter: Rewriter, node: Node) -> Sequence[Tensor] | None:
        if type(loop := node.op) is not Loop:
            return None
        if loop.steps == 1:
            results = _step(rewriter, node, loop, 0)
            return [reshaped(rewriter, new, old.shape) for new, old in zip(results, node.outputs, strict=True)]
        if not any(x.is_constant for x in loop.split_operands(node.inputs).invariant):
            return None
        body = GraphBuilder()
        varies = [index < loop.sliced + loop.carried or not x.is_constant for index, x in enumerate(node.inputs)]
        pairs = zip(loop.body.inputs, node.inputs, varies, strict=True)
        results = _inline(body, loop.body, [body.input(x.name, x.type) if kept else y for x, y, kept in pairs])
        loop = replace(loop, body=open_loops(body_of(body.inputs, body.nodes, results)))
        return _add_loop(rewriter, node, loop, compress(node.inputs, varies))

    return rewrite(graph, opened)


def trim_loops(graph: Graph) -> Graph:
    """Reads the ends of a stacked sequence from elsewhere, then drops from each loop what leads to nothing."""
    graph = rewrite(graph, _end_of_sequence)

    def trimmed(rewriter: Rewriter, node: Node) -> Sequence[Tensor] | None:
        if type(loop := node.op) is not Loop:
            return None
        operands, results = _needed(loop, [graph.uses[x] > 0 for x in node.outputs])
        if all(operands + results) or not any(operands):  # a node must have an operand
            return None
        inputs, outputs = compress(loop.body.inputs, operands), compress(loop.body.outputs.values(), results)
        sliced, carried, _ = map(sum, loop.split_operands(operands))
        loop = replace(loop, sliced=sliced, carried=carried, body=body_of([*inputs], loop.body.nodes, [*outputs]))
        kept = replace(node, outputs=tuple(compress(node.outputs, results)))
        new = dict(zip(kept.outputs, _add_loop(rewriter, kept, loop, compress(node.inputs, operands)), strict=True))
        return [new.get(x, x) for x in node.outputs]

    return rewrite(graph, trimmed)


def _needed(loop: Loop, are_read: list[bool]) -> tuple[list[bool], list[bool]]:
    """Which operands and which results. What is carried may be needed only for the next value of something else."""
    results, body = are_read, loop.body
    while True:
        uses = body_of(body.inputs, body.nodes, list(compress(body.outputs.values(), results))).uses
        used, (stacked, read) = loop.split_operands([uses[x] > 0 for x in body.inputs]), loop.split_results(results)
        if (carried := tuple(map(operator.or_, used.carried, read))) == read:
            return [*used.sliced, *carried, *used.invariant], results
        results = [*stacked, *carried]


def _end_of_sequence(rewriter: Rewriter, node: Node) -> Tensor | None:
    if type(node.op) is not Slice or (sequence := unreshaped(rewriter, x := node.inputs[0])).type.rank < 2:
        return None
    size = step_of(sequence.type).elements
    for index in (0, sequence.shape[1] - 1) if node.output.type.elements == size else ():
        is_that_run = sequence.shape[0] == 1 and node.op.contiguous_offset(x.type) == index * size
        is_that_step = is_that_run or (x is sequence and node.op == _one_step(x, index))
        if is_that_step and (step := _end(rewriter, sequence, index, rewriter.uses[x] == 1)):
            return reshaped(rewriter, step, node.output.shape)
    return None


def _end(rewriter: Rewriter, sequence: Tensor, index: int, is_private: bool) -> Tensor | None:
    """A loop's last step is what it carries, and its first needs no loop. Both directions may lie side by side."""
    if not (node := rewriter.producers.get(sequence)):
        return None
    is_private &= sum(rewriter.uses[x] for x in node.outputs) == 1
    if type(node.op) is Concat and (axis := node.op.axis % sequence.type.rank) > 1:
        parts = list(filter(None, (_end(rewriter, x, index, is_private) for x in node.inputs)))
        return (
            rewriter.add(Concat(axis=axis - 1), *parts, name=sequence.name) if len(parts) == len(node.inputs) else None
        )
    if type(loop := node.op) is not Loop or sequence not in loop.split_results(node.outputs).stacked:
        return None
    position, (_, carried) = node.outputs.index(sequence), loop.split_results(node.outputs)
    if (index == 0) == loop.reverse:
        return dict(zip(loop.body_outputs.carried, carried, strict=True)).get(loop.body_outputs.stacked[position])
    return _step(rewriter, node, loop, index)[position] if is_private else None


def _one_step(sequence: Tensor, index: int) -> Slice:
    batch, _, *others = sequence.shape
    return Slice(starts=(0, index, *[0] * len(others)), shape=(batch, 1, *others))


def _step(rewriter: Rewriter, node: Node, loop: Loop, index: int) -> list[Tensor]:
    """The body's results for the first step, which reads the sequences at `index`."""
    picks = (x if loop.steps == 1 else rewriter.add(_one_step(x, index), x) for x in node.inputs[: loop.sliced])
    steps = [reshaped(rewriter, x, step_of(x.type).shape) for x in picks]
    return _inline(rewriter, loop.body, [*steps, *node.inputs[loop.sliced :]])


def straighten_loops(graph: Graph) -> Graph:
    """Makes each step one row, and the rows follow each other: sequences are `[1, steps, ...]`, and run forwards."""

    def straightened(rewriter: Rewriter, node: Node) -> Sequence[Tensor] | None:
        if type(loop := node.op) is not Loop:
            return None
        (sliced, carried, invariant), (stacked, _) = loop.split_operands(node.inputs), loop.split_results(node.outputs)
        if not loop.reverse and all(x.shape[0] == 1 and x.type.rank > 2 for x in (*sliced, *stacked)):
            return None

        def flipped(x: Tensor) -> Tensor:
            op = Slice(starts=(0, loop.steps - 1, 0), shape=x.shape, steps=(1, -1, 1))
            return rewriter.add(op, x, name=x.name) if loop.reverse else x

        def rows(x: Tensor) -> Tensor:
            return flipped(reshaped(rewriter, _swapped(rewriter, x), (1, loop.steps, step_of(x.type).elements)))

        def restored(x: Tensor, like: Tensor) -> Tensor:
            return _swapped(rewriter, reshaped(rewriter, flipped(x), (loop.steps, *step_of(like.type).shape)))

        body, sequences = GraphBuilder(), list(map(rows, sliced))
        types = [*(step_of(x.type) for x in sequences), *(x.type for x in (*carried, *invariant))]
        inputs = [reshaped(body, body.input(x.name, t), x.shape) for x, t in zip(loop.body.inputs, types, strict=True)]
        steps, nexts = loop.split_results(_inline(body, loop.body, inputs))
        results = [*(reshaped(body, x, (1, x.type.elements)) for x in steps), *nexts]
        straight = replace(loop, reverse=False, body=body_of(body.inputs, body.nodes, results))
        outputs = loop.split_results(_add_loop(rewriter, node, straight, (*sequences, *carried, *invariant)))
        return [*map(restored, outputs.stacked, stacked), *outputs.carried]

    return rewrite(graph, straightened)


def _swapped(builder: GraphBuilder, x: Tensor) -> Tensor:
    op = swapping_batch_and_time(x.shape)
    return reshaped(builder, x, op.shape) if type(op) is Reshape else builder.add(op, x, name=x.name)


def hoist_products(graph: Graph) -> Graph:
    """Has a layer before the loop multiply many steps of the input at once, which reads each weight fewer times."""

    def hoist(rewriter: Rewriter, node: Node) -> Sequence[Tensor] | None:
        if type(loop := node.op) is not Loop or not (hoisted := _hoistable(loop)):
            return None
        (sliced, carried, invariant), inputs = loop.split_operands(node.inputs), loop.body_inputs
        sequences = dict(zip(inputs.sliced, sliced, strict=True))
        rest = replace(loop.body, nodes=tuple(each for each in loop.body.nodes if each not in hoisted))

        def all_steps(x: Tensor, steps: int = loop.steps) -> Tensor:
            return x if x.is_constant else reshaped(rewriter, sequences[x], (steps * x.shape[0], *x.shape[1:]))

        for each in hoisted:
            operands, origins = map(all_steps, each.inputs), each.origins or node.origins
            sequences[each.output] = (
                sequences[each.inputs[0]]
                if type(each.op) is Reshape
                else rewriter.add(each.op, *operands, name=each.output.name, origins=origins)
            )
        steps = [x for x in sequences if rest.uses[x]]
        body = GraphBuilder()
        rows = [reshaped(body, body.input(x.name, x.type.with_shape((1, x.type.elements))), x.shape) for x in steps]
        others = [body.input(x.name, x.type) for x in (*inputs.carried, *inputs.invariant)]
        results = _inline(body, replace(rest, inputs=(*steps, *inputs.carried, *inputs.invariant)), [*rows, *others])
        sliced = tuple(reshaped(rewriter, sequences[x], (1, loop.steps, x.type.elements)) for x in steps)
        loop = replace(loop, sliced=len(steps), body=body_of(body.inputs, body.nodes, results))
        return _add_loop(rewriter, node, loop, (*sliced, *carried, *invariant))

    return rewrite(graph, hoist)


def _hoistable(loop: Loop) -> list[Node]:
    """The products of a step of the input with weights, with what leads to them and what follows them."""
    body, readers, products = loop.body, defaultdict[Tensor, set[Node]](set), set[Tensor]()
    for node in body.nodes:
        for x in node.inputs:
            readers[x].add(node)
        if type(node.op) is Dense or not products.isdisjoint(node.inputs):
            products.update(node.outputs)
    hoisted, count = list(filter(_takes_more_rows, body.nodes)), -1
    while count != (count := len(hoisted)):
        known, kept = set(loop.body_inputs.sliced), set[Node]()
        for node in hoisted:
            if all(x in known or x.is_constant for x in node.inputs):
                known.add(node.output)
                kept.add(node)
        for node in filter(kept.__contains__, reversed(hoisted)):
            x = node.output
            are_sums = x.type.dtype in ACCUMULATORS or x.type.scales.size > 1  # which are never worth storing
            if (are_sums and (readers[x] - kept or x in body.results)) or not (x in products or readers[x] & kept):
                kept.remove(node)
        hoisted = [node for node in hoisted if node in kept]
    return hoisted


def _takes_more_rows(node: Node) -> bool:
    """Whether it gives the results of several steps, if their operands are joined along the first axis."""
    varying = [x.type for x in node.inputs if not x.is_constant]
    if len(node.outputs) > 1 or not varying:
        return False
    result = node.output.type
    if any(not each.rank or (each.quant and each.quant.axis == 0) for each in (*varying, result)):
        return False
    if type(node.op) is Dense or node.adds_channel_bias:
        return result.rank > 1 and node.inputs[1].is_constant
    are_broadcast = all(x.type.rank < result.rank or x.shape[0] == 1 for x in node.inputs if x.is_constant)
    return type(node.op) is Reshape or (
        node.op.elementwise and are_broadcast and {x.shape for x in varying} == {result.shape}
    )


def _inline(builder: GraphBuilder, body: Graph, inputs: Sequence[Tensor]) -> list[Tensor]:
    """Adds a body's nodes, and returns its results."""
    new = dict(zip(body.inputs, inputs, strict=True))
    for node in body.nodes:
        operands, names = [new.get(x, x) for x in node.inputs], [x.name for x in node.outputs]
        outputs = builder.add_node(node.op, operands, names, node.origins or None).outputs
        new.update(zip(node.outputs, outputs, strict=True))
    return [new.get(x, x) for x in body.outputs.values()]


def _add_loop(rewriter: Rewriter, old: Node, loop: Loop, operands: Iterable[Tensor]) -> tuple[Tensor, ...]:
    return rewriter.add_node(loop, list(operands), [x.name for x in old.outputs]).outputs
