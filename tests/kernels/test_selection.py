import numpy as np
import pytest

from aotc.kernels.contract import Kernel, Traversal
from aotc.kernels.selection import Preferences, select_kernels
from aotc.ops.ranges import analyse_ranges
from tests.support.graphs import Network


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
    (choice,) = select_kernels(graph.nodes[:1], analyse_ranges(graph), kernels, preferences)
    return type(choice.best)


@pytest.mark.parametrize(
    ("preferences", "expected"),
    [
        (Preferences(0), AllAtOnce),
        (Preferences(0, ram_exponent=0.1), ByRows),
        (Preferences(0, cycles_per_held_byte=1), ByRows),
    ],
)
def test_a_kernel_pays_for_holding_its_whole_input(preferences, expected):
    assert chosen([ByRows, AllAtOnce], preferences) is expected


@pytest.mark.parametrize(("budget", "expected"), [(99, ByRows), (100, FasterForFlash)])
def test_flash_buys_speed_within_the_budget(budget, expected):
    assert chosen([ByRows, FasterForFlash], Preferences(budget)) is expected
