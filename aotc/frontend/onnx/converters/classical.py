"""The `ai.onnx.ml` operators that skl2onnx writes for scikit-learn's preprocessing steps and linear models.

The standard leaves their edge cases open, so those are as ONNX Runtime has them.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from aotc.errors import InputError
from aotc.frontend.composing.composer import is_float
from aotc.frontend.onnx.layer import ML, Layer, Operand, converts, is_text
from aotc.ir import Array, DType, Tensor
from aotc.ops.conversion import Cast
from aotc.ops.indexing import Gather
from aotc.ops.matmul import MatMul
from aotc.ops.movement import Concat
from aotc.ops.plain import Compare, Function, Operation, Relation, Select, Unary
from aotc.ops.reduction import ArgMax, ReduceMax, Sum
from aotc.ops.softmax import Softmax

_NEARLY_ZERO = 1e-7  # a score that SOFTMAX_ZERO leaves out
_WINITZKI = 0.147  # the parameter of his approximation to the inverse error function, by which runtimes define PROBIT


def _constant(layer: Layer, values: object, dtype: DType = DType.FLOAT32) -> Tensor:
    return Tensor.constant(layer.name, np.asarray(values, dtype.numpy))


def _as_floats(layer: Layer, x: Tensor) -> Tensor:
    return x if is_float(x) else layer.add(Cast(dtype=DType.FLOAT32), x)


def _compared(layer: Layer, x: Tensor, relation: Relation, values: object) -> Tensor:
    return layer.add(Compare(relation=relation), x, _constant(layer, values, x.type.dtype))


def _of(layer: Layer, function: Function, x: Tensor) -> Tensor:
    return layer.add(Unary(function=function), x)


def _over_features(layer: Layer, kind: type[Sum | ReduceMax], x: Tensor) -> Tensor:
    return layer.add(kind(axes=(x.type.rank - 1,), keep_dims=True), x)


@converts(f"{ML}.Scaler")
def scaler(layer: Layer) -> Tensor:
    x = _as_floats(layer, layer.tensor())
    for operation, name, neutral in (Operation.SUB, "offset", 0.0), (Operation.MUL, "scale", 1.0):
        if set(values := layer.attribute(name, (neutral,))) != {neutral}:
            x = layer.arithmetic(operation, x, np.array(values))
    return x


@converts(f"{ML}.Normalizer")
def normalizer(layer: Layer) -> Tensor:
    """A row whose norm is 0 stays as it is."""
    x, kind = _as_floats(layer, layer.tensor()), layer.choice("norm", {name: name for name in ("MAX", "L1", "L2")})
    node = layer.builder.producers.get(x)
    if kind == "L1" and node and node.op == Softmax(axis=x.type.rank - 1):  # as after every logistic regression
        return x
    if kind == "MAX":
        norm = _over_features(layer, ReduceMax, x)
    elif kind == "L1":
        norm = _over_features(layer, Sum, _of(layer, Function.ABS, x))
    else:
        norm = _of(layer, Function.SQRT, _over_features(layer, Sum, _of(layer, Function.SQUARE, x)))
    divisor = layer.add(Select(), _compared(layer, norm, Relation.EQUAL, 0), _constant(layer, 1), norm)
    return layer.arithmetic(Operation.DIV, x, divisor)


@converts(f"{ML}.Imputer", ignoring=["replaced_value_float", "replaced_value_int64"])
def imputer(layer: Layer) -> Tensor:
    x = layer.tensor()
    kind, zero = ("float", 0.0) if is_float(x) else ("int64", 0)
    marker, values = layer.attribute(f"replaced_value_{kind}", zero), layer.attribute(f"imputed_value_{kind}s", ())
    if math.isnan(marker):
        is_missing = layer.add(Compare(relation=Relation.NOT_EQUAL), x, x)
    else:
        is_missing = _compared(layer, x, Relation.EQUAL, marker)
    return layer.add(Select(), is_missing, _constant(layer, values, x.type.dtype), x)


@converts(f"{ML}.Binarizer")
def binarizer(layer: Layer) -> Tensor:
    x = layer.floats()
    return _as_floats(layer, _compared(layer, x, Relation.GREATER, layer.attribute("threshold", 0.0)))


@converts(f"{ML}.OneHotEncoder", ignoring=["zeros"])
def one_hot_encoder(layer: Layer) -> Tensor:
    """Firmware has no way to fail, so an unknown category always gives zeros."""
    x = layer.tensor()
    if not (categories := layer.attribute("cats_int64s", ())):
        raise InputError("Its categories are strings. Number them before training.")
    whole = x if x.type.dtype is DType.INT64 else layer.add(Cast(dtype=DType.INT64), x)
    return _as_floats(layer, _compared(layer, layer.reshape(whole, (*x.shape, 1)), Relation.EQUAL, categories))


@converts(f"{ML}.LabelEncoder", ignoring=["default_string"])
def label_encoder(layer: Layer) -> Array:
    """Of constants, as where a model gives the list of its classes."""
    names: dict[int, str] = dict(
        zip(layer.attribute("keys_int64s", ()), layer.attribute("values_strings", ()), strict=False)
    )
    keys = layer.operand()
    if isinstance(keys, Tensor) or not names.keys() >= set(keys.flat):
        raise InputError("It is supported only for a constant list of classes. Encode categories in the firmware.")
    return np.array([names[key] for key in keys.flat], np.object_).reshape(keys.shape)


@converts(f"{ML}.ArrayFeatureExtractor")
def array_feature_extractor(layer: Layer) -> Tensor:
    """Picks columns, or looks up the label of a class."""
    table, indices = layer.operand(0), layer.reshape(layer.tensor(1), (-1,))
    if isinstance(table, np.ndarray) and table.ndim == 1 and (is_text(table) or table.dtype.kind == "i"):
        return layer.reshape(_label(layer, table, indices), (1, -1))
    picked = replace(layer, attributes={"axis": -1}).standing_for("Gather", table, indices)
    return layer.reshape(picked, (*(table.shape[:-1] or (1,)), -1))


def _label(layer: Layer, classes: Array, index: Tensor) -> Tensor:
    """A string is given as its index."""
    if is_text(classes):
        layer.labels[0] = tuple(map(str, classes))
        return index
    if not np.array_equal(classes, np.arange(len(classes))):
        return layer.add(Gather(), Tensor.constant("classes", classes), index)
    dtype = DType(classes.dtype.name)
    return index if index.type.dtype is dtype else layer.add(Cast(dtype=dtype), index)


def _classes(layer: Layer, of_integers: str) -> Array:
    names, numbers = layer.attribute("classlabels_strings", ()), layer.attribute(of_integers, ())
    return np.array(names, np.object_) if names else np.array(numbers, np.int64)


@converts(f"{ML}.ZipMap")
def zip_map(layer: Layer) -> Tensor:
    """It stays the tensor of scores."""
    scores, classes = layer.floats(), _classes(layer, "classlabels_int64s")
    if scores.shape[-1:] != classes.shape:
        raise InputError('It has not one score for each class. Export with options={"zipmap": False}.')
    layer.labels[0] = tuple(map(str, classes))
    return scores


@converts(f"{ML}.LinearRegressor")
def linear_regressor(layer: Layer) -> Tensor:
    scores, transform = _scores(layer, layer.attribute("targets", 1)), layer.choice("post_transform", _TRANSFORMS)
    if scores.shape[1] == 1 and transform not in (_unchanged, _probit):
        raise InputError(_AMBIGUOUS)
    return transform(layer, scores)


@converts(f"{ML}.LinearClassifier", ignoring=["multi_class"])
def linear_classifier(layer: Layer) -> list[Operand]:
    """Two classes may share one score, which is that of the second."""
    classes, transform = _classes(layer, "classlabels_ints"), layer.choice("post_transform", _TRANSFORMS)
    count = len(layer.attribute("intercepts", ())) or len(classes)
    if len(classes) != (2 if count == 1 else count):
        raise InputError("It has not one score for each class. Export the model again.")
    scores = _scores(layer, count)
    if count > 1:
        best = layer.add(ArgMax(axes=(1,), keep_dims=False, dtype=DType.INT64), scores)
        return [_label(layer, classes, best), transform(layer, scores)]
    if transform is _probit:
        raise InputError(_AMBIGUOUS)
    best = layer.add(Cast(dtype=DType.INT64), _compared(layer, scores, Relation.GREATER, 0))
    second = _logistic(layer, scores) if transform is _logistic else scores
    both = layer.add(Concat(axis=1), layer.arithmetic(Operation.SUB, _constant(layer, 1), second), second)
    return [_label(layer, classes, layer.reshape(best, (-1,))), both]


def _scores(layer: Layer, count: int) -> Tensor:
    x = _as_floats(layer, layer.tensor())
    weights = np.array(layer.attribute("coefficients", ()), np.float32).reshape(count, -1)
    if x.type.rank not in (1, 2) or x.shape[-1] != weights.shape[1]:
        raise InputError(f"It takes rows of {weights.shape[1]} features, and gets {x.type}. Check --input-shape.")
    rows = layer.reshape(x, (-1, x.shape[-1]))
    products = layer.add(MatMul(transpose_b=True), rows, Tensor.constant("coefficients", weights))
    intercepts: Array = np.array(layer.attribute("intercepts", ()))
    return layer.arithmetic(Operation.ADD, products, intercepts.reshape(count)) if intercepts.any() else products


def _unchanged(layer: Layer, scores: Tensor) -> Tensor:
    return scores


def _logistic(layer: Layer, scores: Tensor) -> Tensor:
    return _of(layer, Function.LOGISTIC, scores)


def _softmax(layer: Layer, scores: Tensor) -> Tensor:
    return layer.add(Softmax(axis=1), scores)


def _softmax_of_nonzero(layer: Layer, scores: Tensor) -> Tensor:
    counts = _compared(layer, _of(layer, Function.ABS, scores), Relation.GREATER, _NEARLY_ZERO)
    return _softmax(layer, layer.add(Select(), counts, scores, _constant(layer, np.finfo(np.float32).min)))


def _probit(layer: Layer, scores: Tensor) -> Tensor:
    """`sqrt(2) * erfinv(2 * p - 1)`."""

    def line(x: Tensor, gain: float, offset: float) -> Tensor:
        return layer.arithmetic(Operation.ADD, layer.arithmetic(Operation.MUL, x, gain), offset)

    y = line(scores, 2, -1)
    logarithm = _of(layer, Function.LOG, line(_of(layer, Function.SQUARE, y), -1, 1))
    middle = line(logarithm, 0.5, 2 / (math.pi * _WINITZKI))
    spread = layer.arithmetic(Operation.DIV, logarithm, _WINITZKI)
    root = _of(layer, Function.SQRT, layer.arithmetic(Operation.SUB, _of(layer, Function.SQUARE, middle), spread))
    half_square = layer.arithmetic(Operation.SUB, root, middle)
    magnitude = _of(layer, Function.SQRT, layer.arithmetic(Operation.MUL, half_square, 2))
    return layer.arithmetic(Operation.MUL, magnitude, _of(layer, Function.SIGN, y))


_TRANSFORMS: dict[str, Callable[[Layer, Tensor], Tensor]] = {
    "NONE": _unchanged,
    "LOGISTIC": _logistic,
    "SOFTMAX": _softmax,
    "SOFTMAX_ZERO": _softmax_of_nonzero,
    "PROBIT": _probit,
}
_AMBIGUOUS = "Runtimes disagree on what this post_transform does to a single score. Export the raw scores."
