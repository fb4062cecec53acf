"""The benchmark of estimates against the meter."""

from dataclasses import replace

import aotc
from bench.cache import Cache
from bench.costs import layer_costs, layer_lines, summary_lines
from bench.workloads import ROOT, Workload
from tests.support.tools import require


def test_layers_have_the_cycles_of_the_profile_and_a_wrong_estimate_is_flagged(tmp_path):
    require("arm-none-eabi-gcc", "qemu-system-arm")
    workload = Workload(ROOT / "hil" / "models" / "cnn_grouped.tflite", "cortex-m4", "default")
    layers = layer_costs(workload, Cache(tmp_path))
    assert sum(layer.metered for layer in layers) == aotc.profile(workload.model, options=workload.options).total

    costliest = max(layers, key=lambda layer: layer.metered)
    assert 0.5 < costliest.ratio < 2
    split = "\n".join(layer_lines(costliest, by_function=True))
    assert " assembly model_" in split and " C        model_step" in split

    scaled = [replace(costliest, estimated=costliest.metered * ratio) for ratio in (0.89, 0.91, 1.09, 1.11)]
    assert [layer.is_off for layer in scaled] == [True, False, False, True]
    assert summary_lines(scaled)[-1].startswith("2 of 4 ")
