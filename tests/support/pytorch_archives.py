"""The committed archives of PyTorch, editing them, and holding a model to the answers that lie beside it."""

import io
import json
import zipfile
from pathlib import Path

import numpy as np

from aotc.frontend import load
from aotc.ops.conversion import Dequantize
from aotc.ops.reference import Reference

ARCHIVES = Path(__file__).parents[1] / "frontend" / "pt2" / "archives"
PROGRAM, WEIGHTS = "models/model.json", "data/weights/model_weights_config.json"


def rezipped(contents, edit, compression=zipfile.ZIP_STORED):
    """`edit` changes a dictionary of the archive's files."""
    with zipfile.ZipFile(io.BytesIO(contents)) as archive:
        files = {name.split("/", 1)[1]: archive.read(name) for name in archive.namelist()}
    edit(files)
    with zipfile.ZipFile(result := io.BytesIO(), "w") as archive:
        for name, data in files.items():
            archive.writestr(zipfile.ZipInfo(f"archive/{name}"), data, compression)
    return result.getvalue()


def in_json(name, edit):
    """An edit for `rezipped`, of one file once it is parsed."""

    def edit_file(files):
        edit(parsed := json.loads(files[name]))
        files[name] = json.dumps(parsed).encode()

    return edit_file


def assert_equals_pytorch(path):
    """Floats agree but for the order of their sums. A tie may round the other way, which later layers widen."""
    with np.load(path.with_suffix(".npz")) as saved:
        inputs, outputs = ([saved[key] for key in saved if key.startswith(kind)] for kind in ("in", "out"))
    graph = load(path, {"": inputs[0].shape[1:]} if len(inputs) == 1 else {})
    reference, wrong = Reference(graph), []
    runs = [reference.run(each) for each in zip(*inputs, strict=True)]
    for (name, tensor), got, wanted in zip(graph.outputs.items(), zip(*runs, strict=True), outputs, strict=True):
        tolerance = 1e-5 * max(np.abs(wanted).max(), 1)
        if (node := graph.producers.get(tensor)) and isinstance(node.op, Dequantize):
            stored = node.inputs[0].type  # or sums, where a quantizer leaves the output unrounded
            tolerance = 2.01 * stored.scale if stored.dtype.size <= 2 else 0.02 * np.abs(wanted).max()
        if "dynamic" in path.stem:  # whose activations only PyTorch rounds
            tolerance = 0.02 * np.abs(wanted).max()
        is_alike = (np.shape(got), got[0].dtype) == (wanted.shape, wanted.dtype)
        if not is_alike or not np.allclose(got, wanted, 0, tolerance):
            wrong.append((name, is_alike and float(np.abs(np.array(got, float) - wanted).max()), float(tolerance)))
    assert not wrong, wrong
    return graph
