import gzip
import io
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest

from aotc.errors import InputError
from aotc.frontend import load
from aotc.frontend.limits import MAX_FILE_BYTES
from aotc.frontend.text import format_graph
from tests.support.tflite_models import TfliteModel

MISTAKES = Path(__file__).parent / "mistakes"  # exported by TensorFlow 2.22


def small_model():
    model = TfliteModel()
    x = model.input((1, 4), scale=0.1, name="serving_default_sound:0")
    weights = model.constant(np.arange(-128, 128, dtype=np.int8).reshape(64, 4), 0.01)
    model.op("FULLY_CONNECTED", [x, weights], model.tensor(scale=0.2, shape=(1, 64)))
    return model


@pytest.fixture
def load_bytes(tmp_path):
    def load_bytes(contents, **options):
        (path := tmp_path / "my model.BIN").write_bytes(contents)
        return load(path, **options)

    return load_bytes


def zipped(name):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr(name, "x")
    return file.getvalue()


def as_c(contents, spelling="0x{:02x}"):
    rows = [", ".join(map(spelling.format, contents[start : start + 12])) for start in range(0, len(contents), 12)]
    body = ", /* 1, 2 */ // 3,\n  ".join(rows)
    return f'#include "m.h"\nalignas(16) const unsigned char m[{len(contents)}] = {{\n  {body}\n}};\nint m_len = 7;\n'


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("spelling", ["0x{:02x}", "0X{:X}U", "{}"])
def test_a_c_array_is_the_same_model(load_bytes, encoding, spelling):
    contents = small_model().contents()
    source = "// caf\xe9\nint other[] = {1, 2, 3, 4, 5, 6, 7, 8, 9};\n" + as_c(contents, spelling)
    graph = load_bytes(source.replace("\n", "\r\n").encode(encoding))
    assert format_graph(graph) == format_graph(load_bytes(contents))


def test_the_text_form_is_recognised(load_bytes):
    text = format_graph(load_bytes(small_model().contents()))
    assert format_graph(load_bytes(text.encode("utf-16"))) == text


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("flex_op.tflite", ["FlexErf", "'lambda'", "SELECT_TF_OPS"]),
        ("custom_op.tflite", ["Erf", "'lambda'", "allow_custom_ops"]),
        ("keras_model.keras", ["Keras archive", "load_model", "TFLiteConverter"]),
        ("lstm_bidirectional.tflite", ["misquantized", "0.002808", "0.004327", "unroll=True"]),
    ],
)
def test_wrong_exports_get_their_cause_and_cure(name, words):
    with pytest.raises(InputError) as raised:
        load(MISTAKES / name)
    assert [word for word in [name, *words] if word not in str(raised.value)] == []


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"", "empty"),
        (b"hello", "not a model"),
        (bytes(range(256)), "not a model"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n", "git lfs pull"),
        (b"\n\n<!DOCTYPE html>\n<html>", "web page"),
        (b"\x89HDF\r\n\x1a\n", "load_model"),
        (zipped("model/data.pkl"), "torch.export.save"),
        (pickle.dumps({}), "never opens"),
        (zipped("in0.npy"), "NumPy data"),
        (zipped("model.tflite"), "Unpack"),
        (gzip.compress(b"x", mtime=0), "Unpack"),
        (b"\x08\x01\x12\x90\x4e\x0a\x20", "from_saved_model"),
        (b"extern const unsigned char g_model[];\n", "only declares"),
        (2 * as_c(small_model().contents()).encode(), "holds 2 models"),
        (as_c(small_model().contents()).encode()[:900], "cut short"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_files_get_their_cause_and_cure(load_bytes, contents, message):
    with pytest.raises(InputError, match=message):
        load_bytes(contents)


def test_paths_that_are_no_file(tmp_path):
    with pytest.raises(InputError, match="cannot be read"):
        load(tmp_path / "missing.tflite")
    with pytest.raises(InputError, match="folder"):
        load(tmp_path)
    (tmp_path / "saved_model.pb").touch()
    with pytest.raises(InputError, match="from_saved_model"):
        load(tmp_path)


def test_a_huge_file_is_refused(tmp_path):
    with (path := tmp_path / "huge.tflite").open("wb") as file:
        file.truncate(MAX_FILE_BYTES + 1)
    with pytest.raises(InputError, match="over the limit"):
        load(path)


def test_open_axes(load_bytes):
    model = small_model()
    model.subgraph.tensors[0].shapeSignature = [-1, 4]
    assert load_bytes(model.contents()).results[0].shape == (1, 64)
    assert load_bytes(model.contents(), input_shapes={"": (3, 4)}).results[0].shape == (3, 64)
    with pytest.raises(InputError, match=r"cannot take the shape \[3, 8\]"):
        load_bytes(model.contents(), input_shapes={"sound": (3, 8)})
    with pytest.raises(InputError, match="Did you mean 'sound'"):
        load_bytes(model.contents(), input_shapes={"sund": (3, 4)})
    model.subgraph.tensors[0].shapeSignature = [1, -1]
    with pytest.raises(InputError, match=r"open shape \[1,\?\]"):
        load_bytes(model.contents())
