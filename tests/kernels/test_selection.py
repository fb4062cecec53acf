import numpy as np
import pytest

from aotc.compiler.pipeline import build
from aotc.kernels.contract import Job, Kernel, Traversal
from aotc.kernels.selection import Preferences, Selector
from aotc.ops.ranges import analyse_ranges
from aotc.options import Options
from tests.support.graphs import Network
from tests.support.passes import graph_of


class ByRows(Kernel):
    traversal = Traversal.INPUT_ROWS

    def cycles(self, rows):
        return 1000


class AllAtOnce(Kernel):
    def cycles(self, rows):
        return 900


class FasterForFlash(ByRows):
    extra_flash_bytes = 100

    def cycles(self, rows):
        return 500


def chosen(kernels, preferences):
    net = Network(np.random.default_rng(0))
    graph = net.finish(net.pool(net.input((1, 16, 8, 8)), is_global=True))
    (choice,) = Selector([Job(graph.nodes[0], analyse_ranges(graph))], kernels).choose(preferences)
    return type(choice.best)


@pytest.mark.parametrize(
    ("preferences", "expected"),
    [
        (Preferences(0), AllAtOnce),
        (Preferences(0, extra_ram_bytes=15 * 8 * 8), AllAtOnce),
        (Preferences(0, extra_ram_bytes=15 * 8 * 8 - 1), ByRows),
    ],
)
def test_holding_the_whole_input_counts_as_extra_ram(preferences, expected):
    assert chosen([ByRows, AllAtOnce], preferences) is expected


@pytest.mark.parametrize(("budget", "expected"), [(99, ByRows), (100, FasterForFlash)])
def test_flash_buys_speed_within_the_budget(budget, expected):
    assert chosen([ByRows, FasterForFlash], Preferences(budget)) is expected


class FasterForScratch(ByRows):
    scratch_bytes = 64

    def cycles(self, rows):
        return 500


@pytest.mark.parametrize(
    ("kernels", "most", "expected"),
    [
        ([ByRows, FasterForScratch], 64, FasterForScratch),
        ([ByRows, FasterForScratch], 63, ByRows),
        ([FasterForScratch], 0, FasterForScratch),
    ],
)
def test_scratch_is_capped_where_a_kernel_can_do_with_less(kernels, most, expected):
    assert chosen(kernels, Preferences(0, extra_ram_bytes=most)) is expected


def test_a_table_after_an_addition_does_not_cost_it_its_tile():
    graph = graph_of("""input %a: int8[1,400] {scale=0.1}  input %b: int8[1,400] {scale=0.07}
        %s = add(%a, %b, scale=0.13)  %y = hard_swish(%s, scale=0.1)  output %y""")
    choices = build(graph, Options(target="cortex-m55")).program.lowered.choices
    assert [choice.best.name for choice in choices] == ["HeliumAdd 1x4", "HeliumLookUp 1x16"]


def test_a_limit_with_no_room_for_blocks_of_rows_keeps_the_other_fast_kernels():
    net = Network(np.random.default_rng(0))
    x, plain = net.input((1, 24, 1, 136)), {"strides": (1, 1), "dilations": (1, 1), "padding": "valid", "gain": 1}
    x = net.depthwise(x, multiplier=1, kernel=(9, 1), **plain)
    graph = net.finish(net.conv(x, 32, kernel=(1, 1), groups=1, **plain))

    def compiled(ram_limit=None):
        built = build(graph, Options(target="cortex-m4", ram_limit=ram_limit))
        return built.signature.memory.ram, [each.best.name for each in built.fit.emitter.program.lowered.choices]

    ram, names = compiled()
    assert names[0].endswith("on RowBlocks")
    assert compiled(ram - 200)[1] == ["DspDepthwise 1x4 on Indirection", "DspGemm 2x4 on Widened"]
