"""The class that a case is labelled with, and the one that a model gives it."""

from collections.abc import Sequence

import numpy as np

from aotc.ir import Array, Graph, TensorType


def class_numbers(labels: Array, count: int) -> Array | None:
    """A class number for each case, if the labels are those or one-hot rows."""
    if labels.dtype.kind not in "biuf" or not labels.size or (labels.size != count and labels.shape[:1] != (count,)):
        return None
    rows = labels.reshape(count, -1).astype(np.float64)
    if rows.shape[1] == 1:
        return rows[:, 0] if (rows == np.rint(rows)).all() else None
    is_one_hot = np.isin(rows, (0, 1)).all() and (rows.sum(1) == 1).all()
    return np.asarray(rows.argmax(1)) if is_one_hot else None


def deciding_run(outputs: Array, is_stream: bool) -> int:
    """Which of a sound's runs gives it its class: that of the highest score, but a stream's last if it has several.

    The peak of several scores would as a rule be that of the silence before a word.
    """
    return len(outputs) - 1 if is_stream and outputs[0].size > 1 else int(outputs.argmax() // outputs[0].size)


def accuracy(labels: Array, examples: Sequence[range], outputs: Sequence[Array], model: Graph) -> float | None:
    """Over those examples that have the first output of all their runs."""
    type = next(iter(model.outputs.values())).type
    whole = [np.stack(outputs[runs.start : runs.stop]) for runs in examples if runs.stop <= len(outputs)]
    predictions = [predicted_class(runs[deciding_run(runs, bool(model.states))], type) for runs in whole]
    return float(np.mean(labels[: len(whole)] == predictions)) if whole else None


def predicted_class(output: Array, type: TensorType) -> int:
    """The highest score. A lone output is a class number if it is a plain integer, and otherwise a probability."""
    if output.size > 1:
        return int(output.argmax())
    if type.dtype.is_integer and not type.quant:
        return int(output.item())
    return int((output.item() - type.zero_point) * type.scale >= 0.5)
