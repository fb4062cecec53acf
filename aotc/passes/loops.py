"""Takes out of loops what they need not do, and brings them into the form that is compiled."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import compress

from aotc.ir import Graph, GraphBuilder, Node, Tensor
from aotc.ops.linear import Dense
from aotc.ops.loop import Loop, body_of, step_of
from aotc.ops.movement import Reshape, Slice, Transpose
from aotc.ops.tail import ACCUMULATORS
from aotc.passes.reshapes import reshaped, unreshaped
from aotc.passes.rewrite import Rewriter, rewrite


def open_loops(graph: Graph) -> Graph:
    """Puts constant operands into the body, where its kernels can pack them. A single step needs no loop at all."""

    def opened(rewriter: Rewriter, node: Node) -> Sequence[Tensor] | None:
        if type(loop := node.op) is not Loop:
            return None
        if loop.steps == 1:
            steps = [reshaped(rewriter, x, step_of(x.type).shape) for x in node.inputs[: loop.sliced]]
            results = _inline(rewriter, loop.body, [*steps, *node.inputs[loop.sliced :]])
            return [reshaped(rewriter, new, old.shape) for new, old in zip(results, node.outputs, strict=True)]
        if not any(x.is_constant for x in loop.split_operands(node.inputs).invariant):
            return None
        body, varies = (
            GraphBuilder(),
            [i < loop.sliced + loop.carried or x.data is None for i, x in enumerate(node.inputs)],
        )
        pairs = zip(loop.body.inputs, node.inputs, varies, strict=True)
        results = _inline(body, loop.body, [body.input(x.name, x.type) if kept else y for x, y, kept in pairs])
        loop = replace(loop, body=open_loops(body_of(body.inputs, body.nodes, results)))
        return _add_loop(rewriter, node, loop, compress(node.inputs, varies))

    return rewrite(graph, opened)


def trim_loops(graph: Graph) -> Graph:
    """Reads a sequence's last step from what the loop carries, then drops the results that nothing reads."""
    graph = rewrite(graph, _last_step_as_carried)

    def trimmed(rewriter: Rewriter, node: Node) -> Sequence[Tensor] | None:
        if type(loop := node.op) is not Loop:
            return None
        results, read = list(loop.body.outputs.values()), [graph.uses[each] > 0 for each in node.outputs]
        needed = read
        while True:  # what is carried may be needed only to compute the next value of something else
            uses = body_of(loop.body.inputs, loop.body.nodes, list(compress(results, needed))).uses
            used = loop.split_operands([uses[each] > 0 for each in loop.body.inputs])
            carried = [a or b for a, b in zip(used.carried, loop.split_results(read).carried, strict=True)]
            if needed == (needed := [*loop.split_results(read).stacked, *carried]):
                break
        kept = [*used.sliced, *carried, *used.invariant]
        if all(kept) and all(needed):
            return None
        body = body_of(list(compress(loop.body.inputs, kept)), loop.body.nodes, list(compress(results, needed)))
        loop = replace(loop, body=body, sliced=sum(used.sliced), carried=sum(carried))
        if not any(kept):  # a node has operands
            return None
        outputs = iter(
            _add_loop(
                rewriter,
                replace(node, outputs=tuple(compress(node.outputs, needed))),
                loop,
                compress(node.inputs, kept),
            )
        )
        return [next(outputs) if is_needed else old for old, is_needed in zip(node.outputs, needed, strict=True)]

    return rewrite(graph, trimmed)


def _last_step_as_carried(rewriter: Rewriter, node: Node) -> Tensor | None:
    if type(node.op) is not Slice:
        return None
    x, sequence = node.inputs[0], unreshaped(rewriter, node.inputs[0])
    if not (producer := rewriter.producers.get(sequence)) or type(loop := producer.op) is not Loop:
        return None
    last, step = 0 if loop.reverse else loop.steps - 1, step_of(sequence.type) if sequence.type.rank > 1 else None
    stacked, carried = loop.split_results(list(zip(producer.outputs, loop.body.outputs.values(), strict=True)))
    twins = [b for a, result in stacked if a is sequence for b, other in carried if other is result]
    if not (twins and step and node.output.type.elements == step.elements):
        return None
    pick = Slice(starts=(0, last, *[0] * (step.rank - 1)), shape=(step.shape[0], 1, *step.shape[1:]))
    is_last_run = step.shape[0] == 1 and node.op.contiguous_offset(x.type) == last * step.elements
    return (
        reshaped(rewriter, twins[0], node.output.shape) if is_last_run or (x is sequence and node.op == pick) else None
    )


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
    """The first two axes."""
    a, b, *others = x.shape
    if 1 in (a, b):
        return reshaped(builder, x, (b, a, *others))
    return builder.add(Transpose(permutation=(1, 0, *range(2, x.type.rank))), x, name=x.name)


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
