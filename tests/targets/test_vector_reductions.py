import itertools

import numpy as np
import pytest

from aotc.kernels.catalogue import kernels_of
from aotc.ops.fixed_point import Rounding
from aotc.ops.reduction import Mean, Sum
from aotc.ops.tail import Clamp
from aotc.targets.armv7em import vector_sums as dsp
from aotc.targets.helium import extremes
from aotc.targets.helium import vector_sums as helium
from tests.support.graphs import Network
from tests.support.kernel_tester import check_kernels
from tests.support.passes import graph_of

LENGTHS = (1, 3, 4, 10, 16, 17, 32, 39, 64, 65, 96, 150)


def summed(rng, length):
    net = Network(rng)
    x = net.input((*net.pick((3,), (1, 2), (1, 2, 3), (1, 1, 4), (2, 1, 9), (1, 1, 14)), length))
    kind = net.pick(Sum, Mean)
    gain = net.pick(1, 0.5, rng.uniform(0.1, 2)) * (length if kind is Sum else 1)
    rounding = net.pick(Rounding.DOUBLE, Rounding.EVEN)
    op = kind(axes=(-1,), keep_dims=True, scale=x.type.scale * gain, zero_point=net.zero_point(), rounding=rounding)
    y = net.builder.add(op, x)
    return net.builder.finish({"y": y if net.pick(True, True, False) else net.builder.add(Clamp(low=-99, high=80), y)})


@pytest.mark.parametrize(("module", "core"), [(dsp, "cortex-m4"), (helium, "cortex-m55")], ids=["dsp", "helium"])
def test_tiles_equal_the_reference(module, core):
    rng = np.random.default_rng(0)
    kernels = check_kernels(kernels_of(module), core, [summed(rng, length) for length in LENGTHS * 3], 24)
    assert {each.micro.length for each in kernels} == set(LENGTHS)


def test_extremes_and_their_first_positions():
    ways = ["reduce_max", "reduce_min", "arg_max", "arg_min", "arg_max"]
    types = {"arg_min": ", dtype=int32", "arg_max": ", dtype=int64"}
    graphs = [
        graph_of(f"""input %x: int8[1,2,{vectors},{length}] {{scale=0.1}}
            %y = {way}(%x, axes=(3){types.get(way, "")})  output %y""")
        for way, (vectors, length) in zip(ways * 2, itertools.product((1, 9), (4, 8, 21, 255, 256)), strict=True)
    ]
    assert len(check_kernels(kernels_of(extremes), "cortex-m55", graphs)) == len(graphs)
