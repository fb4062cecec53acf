"""Models exported with PyTorch, each with PyTorch's own answers.

With torch, torchao and executorch installed, `python -m tests.support.pytorch_models` rewrites the committed archives.
"""

import io
import re
import zipfile

import numpy as np
import torch
from torch import nn

from tests.support.pytorch_archives import ARCHIVES, rezipped
from tests.support.pytorch_operators import FAMILIES

RUNS = 3


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.ReLU6())
        self.block = nn.Sequential(nn.Conv2d(8, 8, 3, 1, 1, groups=8), nn.ReLU(inplace=True), nn.Conv2d(8, 8, 1))
        self.head = nn.Linear(8, 5)

    def forward(self, image):
        x = self.stem(image)
        return self.head(nn.functional.adaptive_avg_pool2d(x + self.block(x), 1).flatten(1))


class Streaming(nn.Module):
    """Keeps the last frames, and a running mean."""

    def __init__(self):
        super().__init__()
        self.conv = nn.Conv1d(2, 3, 3)
        self.register_buffer("frames", torch.randn(1, 2, 3))
        self.register_buffer("mean", torch.zeros(1, 3, 1))
        self.register_buffer("calls", torch.zeros((), dtype=torch.int64))

    def forward(self, frame):
        self.calls += 1
        self.frames[..., :2] = self.frames[..., 1:].clone()
        self.frames[..., 2] = frame
        self.mean.mul_(0.5).add_(self.conv(self.frames))
        return self.mean * 2


class Projected(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.gru = nn.LSTM(4, 8, proj_size=3, batch_first=True), nn.GRU(3, 5, batch_first=True)

    def forward(self, x):
        return self.gru(self.lstm(x)[0])[0][:, -1]


class Flexible(nn.Module):
    """Its weights are views of one tensor, at an offset and across its strides."""

    def __init__(self):
        super().__init__()
        shared = torch.randn(5, 4)
        self.register_buffer("whole", shared)
        self.register_buffer("columns", shared[1:, 1:3].T)
        self.register_buffer("brain", torch.randn(2).bfloat16())

    def forward(self, x):
        pairs = x.reshape(x.shape[0], x.shape[1] * 2, 2)
        return (x @ self.columns.T + self.brain.float()).sum(1) + pairs.mean(1), x @ self.whole.T


class Unsupported(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(4, 8), nn.Unflatten(1, (2, 2, 2)), nn.Unfold(2))

    def forward(self, x):
        return self.body(x), x.topk(2).values


def transformer():
    return nn.Sequential(nn.TransformerEncoderLayer(8, 2, 16, activation="gelu", batch_first=True), nn.Linear(8, 4))


def perceptron():
    return nn.Sequential(nn.Linear(32, 16), nn.ReLU(), nn.Linear(16, 4))


def xnnpack(**options):
    from executorch.backends.xnnpack.quantizer import xnnpack_quantizer as backend

    return backend.XNNPACKQuantizer().set_global(backend.get_symmetric_quantization_config(**options))


def arm(wide=False):
    from executorch.backends.arm import quantizer as backend
    from executorch.backends.arm.tosa import TosaSpecification

    quantizer = backend.TOSAQuantizer(TosaSpecification.create_from_string("TOSA-1.0+INT+int16"))
    config = backend.get_symmetric_a16w8_quantization_config if wide else backend.get_symmetric_quantization_config
    return quantizer.set_global(config())


def x86():
    from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as backend

    return backend.X86InductorQuantizer().set_global(backend.get_default_x86_inductor_quantization_config())


def quantized(model, shapes, quantizer, *, trains=False, folds=True):
    from torchao.quantization.pt2e import move_exported_model_to_eval
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e, prepare_qat_pt2e

    module = torch.export.export(model.train(trains), examples(shapes)).module(check_guards=False)
    module = (prepare_qat_pt2e if trains else prepare_pt2e)(module, quantizer)
    for _ in range(20):
        module(*examples(shapes))
    return move_exported_model_to_eval(convert_pt2e(module, fold_quantize=folds)), shapes


def examples(shapes):
    return tuple(map(torch.randn, shapes))


_IMAGE, _TOKENS = [(1, 3, 12, 12)], [(1, 5, 8)]
_FLOAT = FAMILIES | {
    "residual": lambda: (Residual(), _IMAGE),
    "streaming": lambda: (Streaming(), [(1, 2)]),
    "projected": lambda: (Projected(), [(1, 13, 4)]),
    "flexible": lambda: (Flexible(), [(2, 3, 4)]),
    "unsupported": lambda: (Unsupported(), [(1, 4)]),
}
_QUANTIZED = {
    "residual_xnnpack": lambda: quantized(Residual(), _IMAGE, xnnpack(is_per_channel=True)),
    "residual_trained": lambda: quantized(Residual(), _IMAGE, xnnpack(is_qat=True), trains=True),
    "residual_unfolded": lambda: quantized(Residual(), _IMAGE, xnnpack(is_per_channel=True), folds=False),
    "residual_uint8": lambda: quantized(Residual(), _IMAGE, x86()),
    "residual_int16": lambda: quantized(Residual(), _IMAGE, arm(wide=True)),
    "transformer_arm": lambda: quantized(transformer(), _TOKENS, arm()),
    "transformer_int16": lambda: quantized(transformer(), _TOKENS, arm(wide=True)),
    "transformer_xnnpack": lambda: quantized(transformer(), _TOKENS, xnnpack(is_per_channel=True)),
    "perceptron_dynamic": lambda: quantized(perceptron(), [(1, 32)], xnnpack(is_per_channel=True, is_dynamic=True)),
}
MODELS = _FLOAT | _QUANTIZED
_ALSO_COMMITTED_DECOMPOSED = ("assignment", "images", "sequences", "spectra", "streaming", "residual_xnnpack")


def export(name, folder, *, decomposed=False):
    """Writes the archive, and beside it the inputs and outputs of a few runs in a row."""
    torch.manual_seed(0)
    model, shapes = MODELS[name]()
    open_axes = [{0: torch.export.Dim("batch"), 1: torch.export.Dim("time", max=8)}] if name == "flexible" else None
    program = torch.export.export(model.eval() if name in _FLOAT else model, examples(shapes), dynamic_shapes=open_axes)
    program = program.run_decompositions() if decomposed else program
    torch.export.save(program, saved := io.BytesIO())
    path = folder / f"{name}{'_core' * decomposed}.pt2"
    path.write_bytes(rezipped(saved.getvalue(), _without_folders, zipfile.ZIP_DEFLATED))
    inputs, module = [examples(shapes) for _ in range(RUNS)], program.module()
    with torch.no_grad():
        outputs = [[y.clone() for y in torch.utils._pytree.tree_leaves(module(*each))] for each in inputs]
    arrays = {
        f"{kind}{index}": torch.stack(runs).numpy()
        for kind, values in (("in", inputs), ("out", outputs))
        for index, runs in enumerate(zip(*values, strict=True))
    }
    np.savez_compressed(path.with_suffix(".npz"), **arrays)
    return path


def _without_folders(files):
    """Stack traces name the folders of the computer that exported them."""
    pattern = rb'(?<=\\")/[^"]*?/(?=(site-packages|tests)/)'
    files["models/model.json"] = re.sub(pattern, b"", files["models/model.json"])
    del files["data/sample_inputs/model.pt"]


if __name__ == "__main__":
    for each in MODELS:
        export(each, ARCHIVES)
    for each in _ALSO_COMMITTED_DECOMPOSED:
        export(each, ARCHIVES, decomposed=True)
