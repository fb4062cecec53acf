"""Models with float sums are held to an error bound, layer by layer."""

from unittest import mock

import numpy as np
import pytest

import aotc
from aotc import builder as b
from aotc.compiler.pipeline import build
from aotc.kernels.gemm import portable
from tests.support.tflite_stateful import float_lstm


def classifier():
    rng = np.random.default_rng(0)
    x = b.conv2d(b.input("x", (1, 6, 5, 4), "float32"), rng.normal(0, 0.2, (8, 3, 3, 4)), padding=((1, 1), (1, 1)))
    x = b.clamp(b.batch_norm(x, *rng.uniform(0.5, 1, (4, 8))), low=0, high=6)
    x = b.reshape(b.max_pool(x, size=(2, 2)), shape=(1, 48))
    return b.model(b.softmax(b.dense(x, rng.normal(0, 0.2, (5, 48)))))


@pytest.mark.parametrize("target", ["host", "cortex-m4"])
def test_a_float_model_verifies(target):
    result = aotc.verify(classifier(), target=target, optimize="ram")
    assert result and not result.is_exact, result


def test_a_batch_norm_is_folded_and_a_core_without_an_fpu_is_told():
    slow, fast = (build(classifier(), aotc.Options(target=each)) for each in ("cortex-m0plus", "cortex-m4"))
    assert [op.name for op in fast.program.graph.nodes[0].op.stages] == ["conv2d", "bias_add", "clamp"]
    assert "no FPU" in slow.notes[0] and "528 bytes of weights in place of 2,112" in slow.notes[0]
    assert fast.notes == ("The model runs in float.",)


def test_a_weight_that_is_a_hundredth_off_is_laid_to_its_layer():
    def damaged(layer, packed=portable._packed):
        weights = packed(layer).copy()
        weights[0, 17, 1] *= 1.01 if layer.filters == 8 else 1
        return weights

    with mock.patch.object(portable, "_packed", damaged):
        result = aotc.verify(classifier(), target="host")
    assert not result and "conv2d_0" in result.mismatch.culprit.layer


def test_cancellation_and_tied_labels_raise_no_alarm():
    """The true sums are nearly 0, so that the device's are all rounding error."""
    rng = np.random.default_rng(0)
    half = rng.normal(0, 1000, (6, 40))
    sums = b.dense(b.input("x", (1, 80), "float32"), np.hstack([half, -half]))
    graph, data = b.model([sums, b.arg_max(sums, axes=(1,))]), np.tile(rng.normal(size=(4, 1, 40)), 2)
    got, expected = (aotc.run(graph, data, **options).outputs for options in ({"target": "host"}, {}))
    assert (got["output1"] != expected["output1"]).any()
    assert aotc.verify(graph, data, target="host")


def test_a_float_lstm_verifies():
    assert aotc.verify(float_lstm(np.random.default_rng(0), 1, 40, 5, 7).graph(), target="host")
