"""A model's input data: read from the user's files or arrays, or generated."""

import re
from bisect import bisect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from aotc.data.columns import LABEL_KEYS
from aotc.data.files import MAX_DATA_BYTES, ONLY_ARRAY, Arrays, load_arrays
from aotc.data.values import stored_values
from aotc.errors import InputError
from aotc.ir import Array, DType, Tensor, TensorType, squeezed

# A file or a folder, an array, one of those for each input in order, or arrays by name.
Data = str | Path | Array | Sequence[str | Path | Array] | Mapping[str, Array]

_SMALL_INDICES = 16  # wide plain integers are mostly indices, for which the type's whole range would say nothing


@dataclass(frozen=True)
class Source:
    """A sound or a picture, and the cases that came from it. A model with state is reset before the first."""

    path: Path
    cases: range
    seconds_per_case: float | None = None


@dataclass(frozen=True)
class Cases:
    """For each input, its stored values, along a leading axis of cases."""

    arrays: tuple[Array, ...]
    had_case_axis: bool = True
    labels: Array | None = None  # for each source if there are any, and otherwise for each case
    warnings: tuple[str, ...] = ()
    spare: Mapping[str, Array] = field(default_factory=dict)  # the arrays that are no input's, by name
    sources: tuple[Source, ...] = ()
    class_names: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.arrays[0]) if self.arrays else 1

    def case(self, index: int) -> list[Array]:
        return [array[index, ...] for array in self.arrays]

    def sequence_start(self, index: int) -> int:
        """The last case, up to this one, before which a model with state is reset."""
        if not self.sources:
            return 0
        return self.sources[bisect(self.sources, index, key=lambda source: source.cases.start) - 1].cases.start

    @property
    def examples(self) -> list[range]:
        """The cases that each label describes."""
        return [source.cases for source in self.sources] or [range(index, index + 1) for index in range(len(self))]


def read_cases(
    data: Data, inputs: Sequence[Tensor], labels: str | Path | Array | None = None, *, time_axis: int | None = None
) -> Cases:
    """Floats are real values, which are quantized if the input is. Integers of the input's type are stored values.

    If the first input is a stream along a `time_axis`, its data may also be one long recording.
    """
    named = _named_arrays(data, inputs, time_axis)
    given = _match(named.by_name, inputs)
    stacked, cuts = _stack_all(given, inputs, time_axis)
    if len(counts := {len(array) for array in stacked}) > 1:
        raise InputError(f"The inputs hold different numbers of cases: {sorted(counts)}. Give each the same number.")
    spare = {key: array for key, array in named.by_name.items() if not any(array is each for each in given)}
    stored = list(map(stored_values, stacked, inputs))
    return Cases(
        tuple(array for array, _ in stored),
        had_case_axis=any(_has_case_axis(a, s, t) for a, s, t in zip(given, stacked, inputs, strict=True)),
        labels=next((spare[key] for key in LABEL_KEYS if key in spare), None)
        if labels is None
        else read_labels(labels),
        warnings=(*named.notes, *cuts, *(note for _, note in stored if note)),
        spare=spare,
    )


def generate_cases(inputs: Sequence[Tensor], count: int, seed: int = 0) -> Cases:
    """Noise over each input's range. Of every three cases, one is gentle, and one holds only extremes."""
    if count * sum(tensor.type.nbytes for tensor in inputs) > MAX_DATA_BYTES:
        raise InputError(f"{count:,} cases would take more than {MAX_DATA_BYTES:,} bytes. Ask for fewer.")
    random = np.random.default_rng(seed)

    def generate(type: TensorType, index: int) -> Array:
        if type.dtype is DType.FLOAT32:
            return random.normal(0, (1, 0.1, 10)[index % 3], type.shape)
        if type.dtype.is_wide_unsigned:  # energies, of every order of magnitude
            words = random.integers(type.dtype.limits[1], size=type.shape, dtype=type.dtype.numpy, endpoint=True)
            return np.asarray(words >> random.integers(8 * type.dtype.size, size=type.shape, dtype=type.dtype.numpy))
        low, high = type.dtype.limits if type.quant or type.dtype.size <= 2 else (0, _SMALL_INDICES - 1)
        if index % 3 == 2:
            return np.asarray(random.choice([low, high], type.shape))
        if index % 3 == 1 and (type.is_per_tensor or type.dtype is DType.INT16):
            return np.clip(np.rint(random.normal(type.zero_point, (high - low) / 16, type.shape)), low, high)
        return random.integers(low, high, type.shape, endpoint=True)

    types = [tensor.type for tensor in inputs]
    return Cases(tuple(np.stack([generate(type, i).astype(type.dtype.numpy) for i in range(count)]) for type in types))


def _named_arrays(data: Data, inputs: Sequence[Tensor] = (), time_axis: int | None = None) -> Arrays:
    if isinstance(data, str | Path):
        return load_arrays(Path(data), inputs[0] if len(inputs) == 1 else None, time_axis)
    if isinstance(data, np.ndarray | np.generic):
        return Arrays({ONLY_ARRAY: np.asarray(data)})
    if isinstance(data, Mapping):
        return Arrays({key: np.asarray(array) for key, array in data.items()})
    paired = inputs if len(data) == len(inputs) else ()
    parts = [
        _named_arrays(
            part if isinstance(part, str | Path) else np.asarray(part),
            paired[index : index + 1],
            None if index else time_axis,
        )
        for index, part in enumerate(data)
    ]
    if len(parts) == 1:
        return parts[0]
    if any(len(part.by_name) != 1 for part in parts):
        raise InputError("Give either one .npz file, or one file for each input, in the model's order.")
    arrays = {f"arr_{index}": array for index, part in enumerate(parts) for array in part.by_name.values()}
    return Arrays(arrays, tuple(note for part in parts for note in part.notes))


def read_labels(labels: str | Path | Array) -> Array:
    named = _named_arrays(labels).by_name
    if not (keys := list(named) if len(named) == 1 else [key for key in LABEL_KEYS if key in named]):
        raise InputError(f"{labels} has no array named {' or '.join(LABEL_KEYS)}.")
    return named[keys[0]]


def _match(named: Mapping[str, Array], inputs: Sequence[Tensor]) -> list[Array]:
    others = [key for key in named if key not in LABEL_KEYS]
    others = [key for key in others if not re.fullmatch(r"out[0-9]+", key)] or others  # one model's may feed another
    names, numbered = [tensor.name for tensor in inputs], [f"in{index}" for index in range(len(inputs))]
    for keys in (names, numbered):
        if len(set(keys)) == len(keys) and named.keys() >= set(keys):
            return [named[key] for key in keys]
    if len(others) == len(inputs) and (len(inputs) == 1 or all(key.startswith("arr_") for key in others)):
        return [named[key] for key in others]
    wanted = ", ".join(f"{t.name!r} or {key} ({t.type})" for t, key in zip(inputs, numbered, strict=True))
    raise InputError(
        f"The data has the arrays {list(named)}, and the model needs: {wanted}. "
        "Save an .npz file with those names, or give one file for each input."
    )


def _stack_all(given: list[Array], inputs: Sequence[Tensor], time_axis: int | None) -> tuple[list[Array], list[str]]:
    """With a note on any rows that are left over."""
    is_plain = time_axis is None or given[0].shape[1:] == inputs[0].shape
    if is_plain or not (cut := _in_hops(given[0], inputs[0], time_axis or 0)):
        return list(map(_stack, given, inputs)), []
    hops, left_over = cut
    if _is_stack(given[0], inputs[0]) and hops.tobytes() != given[0].tobytes():
        raise InputError(
            f"The data for {inputs[0].name!r}, {list(given[0].shape)}, could be one recording or a stack of hops. "
            f"Give a stack with all its axes: [N, {', '.join(map(str, inputs[0].shape))}]."
        )
    notes = [f"The last {left_over:,} rows of the recording do not fill a hop, and are left out."] * bool(left_over)
    return [hops, *map(_stack, given[1:], inputs[1:])], notes


def _in_hops(recording: Array, tensor: Tensor, axis: int) -> tuple[Array, int] | None:
    """A stack of cases and the rows that are left over, if its shape is the input's but for being longer."""
    before, hop, after = tensor.shape[:axis], tensor.shape[axis], tensor.shape[axis + 1 :]
    rows = recording.size * hop // tensor.type.elements
    if rows < hop or squeezed(recording.shape) != squeezed((*before, rows, *after)):
        return None
    whole_hops = recording.reshape(*before, rows, *after).take(np.arange(rows - rows % hop), axis)
    return np.moveaxis(whole_hops.reshape(*before, -1, hop, *after), axis, 0), rows % hop


def _is_stack(array: Array, tensor: Tensor) -> bool:
    is_flat = array.ndim <= 2 and array.shape[-1:] == (tensor.type.elements,)
    return bool(array.size) and (is_flat or squeezed(tensor.shape) in map(squeezed, (array.shape, array.shape[1:])))


def _stack(array: Array, tensor: Tensor) -> Array:
    """Axes of length 1, such as the batch, may be left out, since they do not change the order of the elements.

    A case may also be flat.
    """
    if _is_stack(array, tensor):
        return array.reshape(-1, *tensor.shape)
    if not array.size:
        raise InputError(
            f"The data for {tensor.name!r} has no cases: its shape is {list(array.shape)}. Give at least one."
        )
    permuted = sorted(squeezed(tensor.shape)) in map(sorted, map(squeezed, (array.shape, array.shape[1:])))
    raise InputError(
        f"The input {tensor.name!r} has the shape {list(tensor.shape)}, and the data has {list(array.shape)}. "
        + ("Transpose the data to the model's order." if permuted else "Give that shape, or a stack of such cases.")
    )


def _has_case_axis(given: Array, stacked: Array, tensor: Tensor) -> bool:
    return len(stacked) > 1 or given.ndim > len(tensor.shape)
