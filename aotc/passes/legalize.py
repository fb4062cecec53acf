"""Brings a graph into the forms that kernels are written for."""

from dataclasses import replace

from aotc.ir import Graph, GraphBuilder, Node, Tensor
from aotc.ops.fused import stages_of
from aotc.ops.movement import Concat, Reshape, Slice
from aotc.passes.rewrite import Rewriter, rewrite


def split_batches(graph: Graph) -> Graph:
    """Slides windows over one image at a time. The slices and the concatenation are views, and cost nothing."""

    def split(rewriter: Rewriter, node: Node) -> Tensor | None:
        if not stages_of(node.op)[0].slides_window or (batch := node.inputs[0].shape[0]) == 1:
            return None
        # Besides the input, only a residual has the output's shape and its type.
        batched = {node.inputs[0], *(each for each in node.inputs[2:] if each.shape == node.output.shape)}

        def image(tensor: Tensor, index: int) -> Tensor:
            starts = (index,) + (0,) * (tensor.type.rank - 1)
            return rewriter.add(Slice(starts=starts, shape=(1, *tensor.shape[1:])), tensor)

        results = [
            rewriter.add(node.op, *(image(each, index) if each in batched else each for each in node.inputs))
            for index in range(batch)
        ]
        return rewriter.add(Concat(axis=0), *results, name=node.output.name)

    return rewrite(graph, split)


def copy_states_that_are_results(graph: Graph) -> Graph:
    """A state is overwritten during a run, so an old value that has to outlast that is copied."""
    builder, states = GraphBuilder(), {state.current for state in graph.states}
    results = dict.fromkeys(graph.results)
    copies = {each: builder.add(Reshape(shape=each.shape), each, name=each.name) for each in results if each in states}
    return replace(
        graph,
        nodes=(*builder.nodes, *graph.nodes),
        outputs={name: copies.get(tensor, tensor) for name, tensor in graph.outputs.items()},
        states=tuple(replace(state, next=copies.get(state.next, state.next)) for state in graph.states),
    )
