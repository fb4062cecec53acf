"""PyTorch itself as the oracle. It runs where torch, torchao and executorch are installed, and is skipped elsewhere."""

import re
from pathlib import Path

import numpy as np
import pytest

from tests.support.commands import aotc_command
from tests.support.pytorch_archives import assert_equals_pytorch

MANUAL = Path(__file__).parents[3] / "docs" / "pytorch.md"
torch, _ = map(pytest.importorskip, ("torch", "executorch"))
models = pytest.importorskip("tests.support.pytorch_models")


@pytest.mark.parametrize("decomposed", [False, True], ids=["aten", "core"])
@pytest.mark.parametrize("name", sorted(models.MODELS.keys() - {"unsupported"}))
def test_a_fresh_export_equals_pytorch(tmp_path, name, decomposed):
    assert_equals_pytorch(models.export(name, tmp_path, decomposed=decomposed))


def test_the_manuals_recipe(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"torch": torch, "numpy": np, "model": models.Residual(), "typical_inputs": torch.randn(8, 3, 12, 12)}
    section = MANUAL.read_text(encoding="utf-8").split("## ONNX")[0]
    for block in re.findall(r"```python\n(.*?)```", section, re.DOTALL):
        exec(block, names)
    for command in re.findall(r"^aotc (compile .*)", section, re.MULTILINE):
        assert aotc_command(*command.split()).status == 0
