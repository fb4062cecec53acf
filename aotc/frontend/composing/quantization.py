"""Integers that a file spells as plain numbers, with their scale only where they are dequantized."""

from dataclasses import replace

from aotc.errors import InputError
from aotc.frontend.composing.composer import Composer
from aotc.ir import Graph, Quant, Tensor, TensorType
from aotc.ops.conversion import Dequantize
from aotc.ops.movement import Reinterpret

PER_CHANNEL_ACTIVATIONS = "Activations with a scale for each channel are not supported. Quantize them per tensor."


def dequantized_activations(layer: Composer, x: Tensor, quant: Quant) -> Tensor:
    if quant.axis is not None:
        raise InputError(PER_CHANNEL_ACTIVATIONS)
    if x.type.quant != quant:
        x = layer.add(Reinterpret(scale=quant.scale, zero_point=quant.zero_point), x)
    return layer.add(Dequantize(), x)


def quantized_inputs(graph: Graph) -> dict[str, TensorType]:
    """The scale of an integer input belongs in the model's interface."""
    found = {}
    for node in reversed(graph.nodes):
        x = node.inputs[0]
        if isinstance(node.op, Reinterpret) and x.type.quant is None:
            while x in graph.producers and graph.producers[x].inputs[0].type.dtype is x.type.dtype:
                x = graph.producers[x].inputs[0]
            if x in graph.inputs and x.type.dtype.size <= 2:
                found[x.name] = replace(x.type, quant=node.output.type.quant)
    return found
