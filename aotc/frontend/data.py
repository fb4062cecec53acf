"""A model's input data: read from the user's .npy and .npz files, or generated."""

import zipfile
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from aotc.errors import InputError
from aotc.ir import Array, DType, Shape, Tensor, TensorType

# A file, an array, one of those for each input in order, or arrays by name.
Data = str | Path | Array | Sequence[str | Path | Array] | Mapping[str, Array]

MAX_FILE_BYTES = 1 << 31
_TOLERATED_CLIPPING = 0.1
_LABEL_KEYS = ("labels", "label", "y")
_SMALL_INDICES = 16  # plain integers are mostly indices, for which the type's whole range would say nothing


@dataclass(frozen=True)
class Cases:
    """For each input, its stored values, along a leading axis of cases."""

    arrays: tuple[Array, ...]
    had_case_axis: bool = True
    labels: Array | None = None
    warnings: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.arrays[0]) if self.arrays else 1

    def case(self, index: int) -> list[Array]:
        return [array[index, ...] for array in self.arrays]


def read_cases(data: Data, inputs: Sequence[Tensor], labels: str | Path | Array | None = None) -> Cases:
    """Floats are real values, which are quantized if the input is. Integers are the stored values themselves."""
    named = _named_arrays(data)
    given = _match(named, inputs)
    stacked = [_stack(array, tensor) for array, tensor in zip(given, inputs, strict=True)]
    if len(counts := {len(array) for array in stacked}) > 1:
        raise InputError(f"The inputs hold different numbers of cases: {sorted(counts)}. Give each the same number.")
    if labels is not None:
        named = _named_arrays(labels)
        named = named if len(named) > 1 else dict(zip(_LABEL_KEYS, named.values(), strict=False))
        if named.keys().isdisjoint(_LABEL_KEYS):
            raise InputError(f"{labels} has no array named {' or '.join(_LABEL_KEYS)}.")
    taken = {tensor.name for tensor in inputs} if labels is None else set()
    found = next((named[key] for key in _LABEL_KEYS if key in named and key not in taken), None)
    return Cases(
        tuple(_store(array, tensor) for array, tensor in zip(stacked, inputs, strict=True)),
        had_case_axis=any(_has_case_axis(a, s, t) for a, s, t in zip(given, stacked, inputs, strict=True)),
        labels=found,
        warnings=tuple(filter(None, map(_clipping, stacked, inputs))),
    )


def generate_cases(inputs: Sequence[Tensor], count: int, seed: int = 0) -> Cases:
    """Noise over each input's range. Of every three cases, one is gentle, and one holds only extremes."""
    if count * sum(tensor.type.nbytes for tensor in inputs) > MAX_FILE_BYTES:
        raise InputError(f"{count:,} cases would take more than {MAX_FILE_BYTES:,} bytes. Ask for fewer.")
    random = np.random.default_rng(seed)

    def generate(type: TensorType, index: int) -> Array:
        if type.dtype is DType.FLOAT32:
            return random.normal(0, (1, 0.1, 10)[index % 3], type.shape)
        low, high = type.dtype.limits if type.quant or type.dtype.size == 1 else (0, _SMALL_INDICES - 1)
        if index % 3 == 2:
            return np.asarray(random.choice([low, high], type.shape))
        if index % 3 == 1 and type.is_per_tensor:
            return np.clip(np.rint(random.normal(type.zero_point, (high - low) / 16, type.shape)), low, high)
        return random.integers(low, high, type.shape, endpoint=True)

    types = [tensor.type for tensor in inputs]
    return Cases(tuple(np.stack([generate(type, i).astype(type.dtype.numpy) for i in range(count)]) for type in types))


def load_arrays(path: Path) -> dict[str, Array]:
    """The arrays of an .npz file, or that of an .npy file under the name arr_0. The contents decide, not the suffix."""
    try:
        with path.open("rb") as file:
            if not file.read(6).startswith((b"\x93NUMPY", b"PK")):
                raise InputError(f"{path} is not an .npy or .npz file. Save the data with numpy.save or numpy.savez.")
            file.seek(0)
            if path.stat().st_size > MAX_FILE_BYTES:
                raise _too_large(path)
            loaded = np.load(file, allow_pickle=False)
            if isinstance(loaded, np.ndarray):
                return {"arr_0": loaded}
            if sum(member.file_size for member in loaded.zip.infolist()) > MAX_FILE_BYTES:
                raise _too_large(path)
            return {key: array for key, array in loaded.items() if isinstance(array, np.ndarray)}
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from None
    except (ValueError, EOFError, MemoryError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"Cannot read {path}: {error}. Save it again, as plain numeric arrays.") from None


def _too_large(path: Path) -> InputError:
    return InputError(f"{path} holds more than {MAX_FILE_BYTES:,} bytes of data. Split it, or give a sample.")


def _named_arrays(data: Data) -> dict[str, Array]:
    if isinstance(data, str | Path):
        return load_arrays(Path(data))
    if isinstance(data, np.ndarray | np.generic):
        return {"arr_0": np.asarray(data)}
    if isinstance(data, Mapping):
        return {key: np.asarray(array) for key, array in data.items()}
    parts = [_named_arrays(part if isinstance(part, str | Path) else np.asarray(part)) for part in data]
    if len(parts) == 1:
        return parts[0]
    if any(len(part) != 1 for part in parts):
        raise InputError("Give either one .npz file, or one .npy file for each input, in the model's order.")
    return {f"arr_{index}": array for index, part in enumerate(parts) for array in part.values()}


def _match(named: Mapping[str, Array], inputs: Sequence[Tensor]) -> list[Array]:
    others = [key for key in named if key not in _LABEL_KEYS]
    names, numbered = [tensor.name for tensor in inputs], [f"in{index}" for index in range(len(inputs))]
    for keys in (names, numbered):
        if len(set(keys)) == len(keys) and named.keys() >= set(keys):
            return [named[key] for key in keys]
    if len(others) == len(inputs) and (len(inputs) == 1 or all(key.startswith("arr_") for key in others)):
        return [named[key] for key in others]
    wanted = ", ".join(f"{t.name!r} or {key} ({t.type})" for t, key in zip(inputs, numbered, strict=True))
    raise InputError(
        f"The data has the arrays {list(named)}, and the model needs: {wanted}. "
        "Save an .npz file with those names, or give one .npy file for each input."
    )


def _squeezed(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


def _stack(array: Array, tensor: Tensor) -> Array:
    """Axes of length 1, such as the batch, may be left out, since they do not change the order of the elements."""
    wanted = _squeezed(tensor.shape)
    if array.size and wanted in (_squeezed(array.shape), _squeezed(array.shape[1:])):
        return array.reshape(-1, *tensor.shape)
    permuted = sorted(wanted) in (sorted(_squeezed(array.shape)), sorted(_squeezed(array.shape[1:])))
    raise InputError(
        f"The input {tensor.name!r} has the shape {list(tensor.shape)}, and the data has {list(array.shape)}. "
        + ("Transpose the data to the model's order." if permuted else "Give that shape, or a stack of such cases.")
    )


def _has_case_axis(given: Array, stacked: Array, tensor: Tensor) -> bool:
    return len(stacked) > 1 or given.ndim > len(tensor.shape)


def _store(array: Array, tensor: Tensor) -> Array:
    type, name = tensor.type, f"The data for {tensor.name!r}"
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} is {array.dtype}, which is not a type of real numbers.")
    if type.dtype is DType.FLOAT32:
        with np.errstate(over="ignore"):
            return array.astype(np.float32)
    low, high = type.dtype.limits
    if array.dtype.kind == "f":
        if not np.isfinite(array).all():
            raise InputError(f"{name} holds NaN or infinity, which {type.dtype} cannot represent.")
        if type.quant:
            return np.asarray(np.clip(_quantized(array, type), low, high).astype(type.dtype.numpy))
        if (array != np.rint(array)).any():
            raise InputError(f"{name} holds fractions, and the input is plain {type.dtype}. Give whole numbers.")
    other_sign = type.quant and array.dtype.itemsize == type.dtype.size and array.dtype.kind != type.dtype.numpy.kind
    if other_sign or array.min().item() < low or array.max().item() > high:
        cure = f"Give real values as floats, or stored values as {type.dtype}." if type.quant else "Bring it in range."
        raise InputError(
            f"{name} is {array.dtype} from {array.min()} to {array.max()}, and the input is {type.dtype}. {cure}"
        )
    return array.astype(type.dtype.numpy)


def _quantized(real: Array, type: TensorType) -> Array:
    """Before clipping. Halves round away from zero."""
    steps = real.astype(np.float64) / type.scales
    return np.asarray(np.trunc(steps + np.copysign(0.5, steps)) + type.zero_points)


def _clipping(array: Array, tensor: Tensor) -> str | None:
    """A warning for real values that are on another scale than the model's, such as pixels not divided by 255."""
    type = tensor.type
    if array.dtype.kind != "f" or not type.is_per_tensor:
        return None
    low, high = ((limit - type.zero_point) * type.scale for limit in type.dtype.limits)
    share = np.count_nonzero((array < low - type.scale) | (array > high + type.scale)) / array.size
    warning = f"{share:.0%} of the data for {tensor.name!r} lies outside {low:.4g} to {high:.4g}, and was clipped."
    return warning if share > _TOLERATED_CLIPPING else None
