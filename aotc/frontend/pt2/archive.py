"""The zip around an exported program: its JSON, and its tensors as raw bytes. Nothing in it is ever unpickled."""

import io
import math
import re
import zipfile
import zlib
from typing import TypeVar

import msgspec
import numpy as np

from aotc.errors import InputError
from aotc.frontend import cures
from aotc.frontend.limits import MAX_FILE_BYTES, MAX_RECORDS, check_count
from aotc.frontend.pt2 import schema
from aotc.ir import Array

_T = TypeVar("_T")
_ARCHIVE_VERSION = b"0"
_MAX_JSON_BYTES = 64 << 20  # which takes many times as much once it is parsed
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, OverflowError, NotImplementedError, RuntimeError)
_OLDER = (
    "It was saved by a PyTorch before 2.9, which pickles the weights, and aotc never opens a pickle. "
    "Export and save the model again with PyTorch 2.9 or later."
)
_NEWER = "is newer than this aotc reads. Upgrade aotc, or export with PyTorch 2.13."


def damaged(reason: object) -> InputError:
    return InputError(f"The archive is damaged or cut short ({reason}). Export or download it again.")


class Archive:
    def __init__(self, contents: bytes) -> None:
        try:
            self._zip = zipfile.ZipFile(io.BytesIO(contents))
        except _ZIP_ERRORS as error:
            raise damaged(error) from None
        entries = self._zip.infolist()
        check_count("files in its archive", len(entries), MAX_RECORDS)
        check_count("bytes once it is unpacked", sum(each.file_size for each in entries), MAX_FILE_BYTES)
        self._entries = {each.filename.split("/", 1)[-1]: each for each in entries}  # the top folder has any name
        self._storages: dict[str, bytes] = {}
        self._tensor_bytes = 0
        self._check_kind()
        name = self._model_name()
        self.program = self._program(f"models/{name}.json")
        self._payloads = {
            tensor: (f"data/{kind}/{payload.path_name}", payload)
            for kind in ("weights", "constants")
            for tensor, payload in self._json(f"data/{kind}/{name}_{kind}_config.json", schema.Payloads).config.items()
        }

    def tensor(self, name: str) -> Array:
        """A parameter, a buffer or a constant. Several may be views of one file."""
        if name not in self._payloads:
            raise damaged(f"it has no tensor {name!r}")
        path, payload = self._payloads[name]
        if payload.use_pickle or (meta := payload.tensor_meta) is None:
            raise InputError(
                f"The tensor {name!r} is pickled, as subclasses of torch.Tensor are, and aotc never opens a pickle. "
                "Quantize with PT2E, or call torchao.utils.unwrap_tensor_subclass(model) before the export."
            )
        if meta.layout != schema.STRIDED or meta.dtype not in schema.SCALAR_TYPES or "complex" in meta.dtype_name:
            raise InputError(f"The tensor {name!r} is sparse, complex or float8. Export it as dense float32.")
        if path not in self._storages:
            self._storages[path] = self._read(path)
        try:
            return self._view(self._storages[path], meta)
        except (ValueError, TypeError, OverflowError):
            raise damaged(f"the tensor {name!r} does not fit its file") from None

    def _view(self, storage: bytes, meta: schema.TensorMeta) -> Array:
        is_truncated_float = meta.dtype_name == "bfloat16"
        dtype = np.dtype("uint16" if is_truncated_float else meta.dtype_name).newbyteorder("<")
        shape, strides, (offset,) = map(_fixed, (meta.sizes, meta.strides, [meta.storage_offset]))
        self._tensor_bytes += math.prod(shape) * dtype.itemsize  # a stride of 0 makes few bytes into many
        check_count("bytes of weights", self._tensor_bytes, MAX_FILE_BYTES)
        if 0 in shape:
            return np.zeros(shape, np.float32)
        last = offset + sum((length - 1) * stride for length, stride in zip(shape, strides, strict=True))
        elements = np.frombuffer(storage, dtype, last + 1)[offset:]
        data = np.lib.stride_tricks.as_strided(elements, shape, [each * dtype.itemsize for each in strides]).copy()
        if is_truncated_float:
            return np.asarray(data.astype(np.uint32) << 16).view(np.float32)
        return np.asarray(data.view(np.uint8) != 0) if dtype.kind == "b" else data

    def _check_kind(self) -> None:
        if "data.pkl" in self._entries:
            raise InputError(cures.PYTORCH_CHECKPOINT)
        if "serialized_exported_program.json" in self._entries:
            raise InputError(_OLDER)
        if any(path.endswith(".pt2") for path in self._entries):
            raise InputError(cures.UNPACK)
        if self._read("archive_format") != b"pt2":
            raise damaged("its format is not pt2")
        if self._read("archive_version") != _ARCHIVE_VERSION:
            raise InputError(f"The archive's version {_NEWER}")
        if "byteorder" in self._entries and self._read("byteorder") != b"little":
            raise InputError("It was saved on a big-endian computer. Export it again on a little-endian one.")

    def _model_name(self) -> str:
        names = [found[1] for path in self._entries if (found := re.fullmatch(r"models/(.*)\.json", path))]
        if not names and any(path.startswith("data/aotinductor/") for path in self._entries):
            raise InputError(f"This is an AOTInductor package, of code for a PC. Save the program:{cures.EXPORT}")
        if len(names) != 1:
            raise InputError(f"The archive holds {len(names)} programs. Save just one:{cures.EXPORT}")
        if f"data/weights/{names[0]}.pt" in self._entries or f"data/constants/{names[0]}.pt" in self._entries:
            raise InputError(_OLDER)
        return names[0]

    def _program(self, path: str) -> schema.ExportedProgram:
        major = self._json(path, schema.Versioned).schema_version.major
        if major != schema.MAJOR:
            raise InputError(_OLDER if major < schema.MAJOR else f"Its schema, version {major}, {_NEWER}")
        return self._json(path, schema.ExportedProgram)

    def _json(self, path: str, kind: type[_T]) -> _T:
        if path in self._entries:
            check_count("bytes of JSON", self._entries[path].file_size, _MAX_JSON_BYTES)
        try:
            return msgspec.json.decode(self._read(path), type=kind)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise damaged(f"{path!r}: {error}") from None

    def _read(self, path: str) -> bytes:
        if path not in self._entries:
            raise damaged(f"it has no file {path!r}")
        entry = self._entries[path]
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise damaged(f"{path!r} is compressed in a way that PyTorch does not read")
        try:
            with self._zip.open(entry) as file:
                return file.read(entry.file_size + 1)  # with no size, it would inflate all there is before it stops
        except _ZIP_ERRORS as error:
            raise damaged(error) from None


def _fixed(lengths: list[schema.Length]) -> list[int]:
    numbers = [each.as_int for each in lengths if each.as_int is not None and each.as_int >= 0]
    if len(numbers) < len(lengths):
        raise ValueError("a length is open or negative")
    return numbers
