import bz2
import gzip
import io
import lzma
import pickle
import struct
import tarfile
import wave
import zipfile
import zlib

import numpy as np
import pytest

from aotc.data import read_cases
from aotc.errors import InputError
from aotc.ir import DType, Quant, Tensor, TensorType

CSV = b"0.5,1,2\n0.5,1,2\n"
REAL = np.linspace(-1.5, 4, 12)


@pytest.fixture
def read(tmp_path):
    def read(name, contents, elements=1, dtype=DType.INT8):
        (path := tmp_path / name).write_bytes(contents)
        quant = None if dtype is DType.FLOAT32 else Quant.per_tensor(0.5, 0)
        return read_cases(path, [Tensor("x", TensorType((1, elements), dtype, quant))])

    return read


def written(write):
    write(file := io.BytesIO())
    return file.getvalue()


def as_tar(file):
    with tarfile.open(fileobj=file, mode="w") as archive:
        archive.addfile(tarfile.TarInfo("x.csv"))


def as_zip(file):
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("x.csv", CSV)


def as_wav(file):
    with wave.open(file, "wb") as sound:
        sound.setparams((1, 2, 16000, 0, "NONE", ""))
        sound.writeframes(bytes(8))


OTHER_FORMATS = {
    "csv.gz": (gzip.compress(CSV, mtime=0), "Unpack"),
    "bz2": (bz2.compress(CSV), "Unpack"),
    "xz": (lzma.compress(CSV), "Unpack"),
    "zlib": (zlib.compress(CSV), "Unpack"),
    "tar": (written(as_tar), "Unpack"),
    "zip": (written(as_zip), "Unpack"),
    "zst": (b"\x28\xb5\x2f\xfd\x20\x10\x81\0\0" + CSV, "Unpack"),
    "7z": (b"7z\xbc\xaf\x27\x1c\0\4" + bytes(24), "Unpack"),
    "png": (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + bytes(17), "image"),
    "jpg": (b"\xff\xd8\xff\xee\0\x0eAdobe" + bytes(20) + b"\xff\xd9", "image"),
    "gif": (b"GIF89a\1\0\1\0" + bytes(9), "image"),
    "bmp": (b"BM" + struct.pack("<6I", 58, 0, 54, 40, 1, 1) + bytes(32), "image"),
    "tif": (b"II*\0\x08\0\0\0" + bytes(20), "image"),
    "webp": (b"RIFF\x1a\0\0\0WEBPVP8L" + bytes(18), "image"),
    "pgm": (b"P5\n3 1\n255\n\0\x80\xff", "image"),
    "wav": (written(as_wav), "sound"),
    "flac": (b"fLaC\0\0\0\x22" + bytes(34), "sound"),
    "h5": (b"\x89HDF\r\n\x1a\n" + bytes(40), "numpy.savez"),
    "parquet": (b"PAR1\x15\4" + bytes(20) + b"PAR1", "numpy.savez"),
    "p2": (pickle.dumps(REAL, 2), "pickle"),
    "p5": (pickle.dumps(REAL, 5), "pickle"),
    "tflite": (b"\x1c\0\0\0TFL3" + bytes(20), "a model, not data"),
}


@pytest.mark.parametrize("suffix", OTHER_FORMATS)
def test_other_formats_are_refused_under_any_name(read, suffix):
    contents, message = OTHER_FORMATS[suffix]
    for name in (f"x.{suffix}", "x", "x.dat", "x.bin", "x.csv"):
        with pytest.raises(InputError, match=message):
            read(name, contents)


@pytest.mark.parametrize(
    ("name", "contents", "message"),
    [
        ("x.csv.gz", gzip.compress(CSV)[:15], "Unpack"),
        ("x.csv.lzma", lzma.compress(CSV, lzma.FORMAT_ALONE), "Unpack"),
        ("x.pbm", b"P1\n1 2\n0\n1\n", "image"),
        ("input_0.pb", b"\x08\x01\x10\x03\x4a\x01\x07", "numpy.savez"),
        ("x.bin", CSV, "holds text"),
        ("x.json", b'{"x": [0.5, 1, 2]}', "JSON"),
        ("x.bfloat16.bin", bytes(4), "named as bfloat16"),
        ("x.int8.float32.bin", bytes(4), "float32 and int8"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_name_tells_what_the_bytes_cannot(read, name, contents, message):
    with pytest.raises(InputError, match=message):
        read(name, contents)


@pytest.mark.parametrize("name", ["x.dat", "x", "x.bin", "x.img", "x.pcm"])
def test_raw_data_may_begin_with_a_short_signature(read, name):
    starts = b"BM MZ BZh ID3 P5 \x1f\x8b\x08 \xff\xd8\xff \xff\xfb \xff\xfe \x78\x9c \x80\x04 \0\0\1\0 \xff\xff\xff\xff"
    for start in [*starts.split(), bytes(20), b"\1\0\0\0"]:
        contents = (start + bytes([7, 200, 3, 90] * 6))[:23]
        assert read(name, contents, 23).arrays[0].tobytes() == contents
    assert read(name, b"BMx", 3).arrays[0].tobytes() == b"BMx"


@pytest.mark.parametrize(
    ("word", "dtype"), [("float64", "f8"), ("double", "f8"), ("F64", "f8"), ("float16", "f2"), ("fp32", "f4")]
)
def test_the_type_in_a_name(read, word, dtype):
    cases = read(f"x.{word}.bin", REAL.astype(f"<{dtype}").tobytes(), 12)
    assert cases.arrays[0].ravel().tolist() == list(range(-3, 9))


@pytest.mark.parametrize("dtype", [DType.INT8, DType.FLOAT32])
@pytest.mark.parametrize("values", [REAL, REAL / 7])
def test_unnamed_doubles_are_refused(read, dtype, values):
    with pytest.raises(InputError, match=r"look more like float64.* x\.float64\.bin"):
        read("x.bin", values.tobytes(), 12, dtype)
    if dtype is DType.FLOAT32:
        assert read("x.bin", (floats := values.astype("<f4").tobytes()), 3, dtype).arrays[0].tobytes() == floats


def test_floats_that_alternate_with_zero_are_no_doubles(read):
    contents = np.array([0, 1] * 4, "<f4").tobytes()
    assert read("x.bin", contents, 2, DType.FLOAT32).arrays[0].tobytes() == contents


def test_a_type_that_a_name_only_mentions_gets_a_warning(read):
    assert "NAME.uint8.bin" in read("input_uint8.bin", bytes(3)).warnings[0]
    assert not read("input_int8.bin", bytes(3)).warnings
