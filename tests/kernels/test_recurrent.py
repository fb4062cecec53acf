import numpy as np
import pytest

from aotc.ir import DType
from aotc.kernels.loop import LoopKernel
from aotc.kernels.tasks import Commit
from tests.support.running import SANITIZERS, assert_compiles_exactly
from tests.support.tflite_stateful import lstm, running_window, svdf

MODELS = {
    "lstm": lambda rng: lstm(rng, (1, 7, 5), 9, cell_clip=0.4),
    "lstm of two sequences": lambda rng: lstm(rng, (3, 2, 4), 6, cell_power=-15, time_major=True),
    "lstm of one step": lambda rng: lstm(rng, (2, 1, 5), 11, cell_power=-10),
    "16x8 lstm": lambda rng: lstm(rng, (1, 4, 5), 7, "int16"),
    "16x8 lstm of one step": lambda rng: lstm(rng, (1, 1, 5), 7, "int16", cell_clip=10),
    "svdf": lambda rng: svdf(rng, (2, 9), 5, 2, 4, "int16"),
    "int8 svdf": lambda rng: svdf(rng, (1, 9), 7, 1, 3, "int8"),
    "resource variable": lambda rng: running_window(np.int8([[1, 2], [3, 4], [5, 6]])),
}


@pytest.mark.parametrize("name", MODELS)
def test_state_carries_over_in_c(name):
    assert_compiles_exactly(MODELS[name](np.random.default_rng(0)).graph(), runs=6, cflags=SANITIZERS)


@pytest.mark.parametrize("units", [8, 9])
def test_a_loop_copies_only_the_hidden_state_at_each_step(units):
    built = assert_compiles_exactly(lstm(np.random.default_rng(0), (1, 7, 5), units).graph(), "cortex-m4")
    (body,) = (each.best.body for each in built.program.lowered.choices if isinstance(each.best, LoopKernel))
    assert [task.state.current.type.dtype for task in body.tasks if isinstance(task, Commit)] == [DType.INT8]
