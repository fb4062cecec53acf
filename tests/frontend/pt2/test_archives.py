"""Archives that cannot be compiled get their cause and cure."""

import pickle
import zipfile

import pytest

from aotc.errors import InputError
from aotc.frontend import load, load_outline
from tests.support.pytorch_archives import ARCHIVES, PROGRAM, WEIGHTS, in_json, rezipped

MODEL, FLEXIBLE, UNSUPPORTED = (ARCHIVES / f"{name}.pt2" for name in ("residual", "flexible", "unsupported"))


def in_first_weight(**changes):
    def edit(weights):
        payload = next(iter(weights["config"].values()))
        (payload if changes.keys() <= payload.keys() else payload["tensor_meta"]).update(changes)

    return in_json(WEIGHTS, edit)


def in_call(operator, **arguments):
    def edit(program):
        node = next(each for each in program["graph_module"]["graph"]["nodes"] if f".{operator}." in each["target"])
        node["inputs"] += [{"name": name, "arg": value} for name, value in arguments.items()]

    return in_json(PROGRAM, edit)


def with_schema(major, minor):
    return in_json(PROGRAM, lambda program: program.update(schema_version={"major": major, "minor": minor}))


def lengths(*values):
    return [{"as_int": each} for each in values]


@pytest.fixture
def saved(tmp_path):
    def save(contents):
        (path := tmp_path / "model.pt2").write_bytes(contents)
        return path

    return save


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (with_schema(7, 4), "before 2.9"),
        (lambda files: files.update({"data/weights/model.pt": pickle.dumps({})}), "before 2.9"),
        (with_schema(9, 0), "version 9, is newer"),
        (lambda files: files.update(archive_version=b"1"), "is newer"),
        (lambda files: files.update(byteorder=b"big"), "big-endian"),
        (lambda files: files.update({"models/other.json": files[PROGRAM]}), "holds 2 programs"),
        (lambda files: files.update({"data/aotinductor/model/a.so": files.pop(PROGRAM)}), "AOTInductor"),
        (lambda files: files.update({PROGRAM: files[PROGRAM][:-9]}), "damaged"),
        (lambda files: files.update({PROGRAM: b'{"a":' + b"[" * 10**5}), "damaged"),
        (lambda files: files.pop("data/weights/weight_0"), "no file 'data/weights/weight_0'"),
        (in_first_weight(use_pickle=True), "never opens a pickle"),
        (in_first_weight(path_name="../../outside"), "no file"),
        (in_first_weight(layout=1), "sparse"),
        (in_first_weight(storage_offset={"as_int": 1}), "does not fit its file"),
        (in_first_weight(strides=lengths(-27, 9, 3, 1)), "does not fit its file"),
        (in_first_weight(sizes=lengths(10**6, 10**6), strides=lengths(0, 0)), "bytes of weights, over the limit"),
        (in_call("batch_norm", training={"as_bool": True}), r"'stem.1'.*model.eval\(\)"),
        (in_call("linear", novelty={"as_int": 1}), "'head': Its argument 'novelty'"),
        (
            in_call("conv2d", stride={"as_ints": [1, 1]}),
            r"shape \[1, 8, 12, 12\], where the archive has \[1, 8, 6, 6\]",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_faults(saved, edit, message):
    with pytest.raises(InputError, match=message):
        load(saved(rezipped(MODEL.read_bytes(), edit)))


def test_an_archive_that_is_cut_short_or_has_a_flipped_bit(saved):
    contents = rezipped(MODEL.read_bytes(), len)
    for spoiled in contents[: len(contents) // 2], contents[:100] + bytes([contents[100] ^ 1]) + contents[101:]:
        with pytest.raises(InputError, match="damaged or cut short"):
            load(saved(spoiled))


def test_a_zip_bomb_is_refused_by_its_stated_size(saved):
    contents = bytearray(MODEL.read_bytes())
    size = contents.index(b"PK\x01\x02") + 24
    contents[size : size + 4] = (2**31).to_bytes(4, "little")
    with pytest.raises(InputError, match="once it is unpacked, over the limit"):
        load(saved(contents))


def test_the_zip_of_pytorch_2_7(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "old.pt2", "w") as archive:
        archive.writestr("serialized_exported_program.json", "{}")
    with pytest.raises(InputError, match=r"before 2\.9"):
        load(path)


def test_a_model_within_another_zip(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "download.zip", "w") as archive:
        archive.write(MODEL, "model.pt2")
    with pytest.raises(InputError, match="Unpack it"):
        load(path)


def test_an_executorch_program(saved):
    with pytest.raises(InputError, match=r"(?s)ExecuTorch.*torch\.export\.save"):
        load(saved(b"\x1c\0\0\0ET12" + bytes(64)))


def test_a_newer_minor_version_is_read_with_a_warning(saved):
    load(saved(rezipped(MODEL.read_bytes(), with_schema(8, 99))), warn=(warnings := []).append)
    assert len(warnings) == 1 and "8.99" in warnings[0]


def test_each_unsupported_layer_is_named_with_its_source_line():
    with pytest.raises(
        InputError, match=r"im2col in 'body.2'.*pytorch_models.py, line \d+\.\n  topk .*post-processing"
    ):
        load(UNSUPPORTED)
    assert [layer.operator for layer in load_outline(UNSUPPORTED, {}).layers if layer.problem] == ["im2col", "topk"]


def test_open_lengths_take_any_shape_that_the_export_allows():
    assert [x.shape for x in load(FLEXIBLE, {"x": (1, 7, 4)}).outputs.values()] == [(1, 2), (1, 7, 5)]


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({}, "Give --input-shape x=1,3,4"),
        ({"": (1, 9, 4)}, "Axis 1 .* from 1 to 8"),
        ({"": (1, 3, 5)}, "Axis 2 .* to be 4"),
        ({"": (3, 4)}, "has 3 axes"),
        ({"y": (1, 3, 4)}, "Unknown input 'y'"),
    ],
)
def test_shapes_that_the_export_does_not_allow(shapes, message):
    with pytest.raises(InputError, match=message):
        load(FLEXIBLE, shapes)
