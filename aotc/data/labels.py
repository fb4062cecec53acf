"""The class that a case is labelled with, and the one that a model gives it."""

import numpy as np

from aotc.ir import Array, TensorType


def class_numbers(labels: Array, count: int) -> Array | None:
    """A class number for each case, if the labels are those or one-hot rows."""
    if labels.dtype.kind not in "biuf" or not labels.size or (labels.size != count and labels.shape[:1] != (count,)):
        return None
    rows = labels.reshape(count, -1).astype(np.float64)
    if rows.shape[1] == 1:
        return rows[:, 0] if (rows == np.rint(rows)).all() else None
    is_one_hot = np.isin(rows, (0, 1)).all() and (rows.sum(1) == 1).all()
    return np.asarray(rows.argmax(1)) if is_one_hot else None


def predicted_class(output: Array, type: TensorType) -> int:
    """The highest score. A lone output is a class number if it is a plain integer, and otherwise a probability."""
    if output.size > 1:
        return int(output.argmax())
    if type.dtype.is_integer and not type.quant:
        return int(output.item())
    return int((output.item() - type.zero_point) * type.scale >= 0.5)
