import numpy as np
import pytest

from aotc.data import generate_cases, read_cases
from aotc.errors import InputError
from aotc.ir import DType, Quant, Tensor, TensorType

IMAGE = Tensor("image", TensorType((1, 2, 3, 1), DType.INT8, Quant.per_tensor(0.5, -10)))
INDEX = Tensor("y", TensorType((1,), DType.INT32))
STORED = np.arange(6, dtype=np.int8).reshape(1, 2, 3, 1)


@pytest.mark.parametrize(
    ("shape", "count", "had_case_axis"),
    [((1, 2, 3, 1), 1, False), ((2, 3, 1), 1, False), ((2, 3), 1, False), ((6,), 1, False), ((1, 1, 2, 3, 1), 1, True)]
    + [(shape, 4, True) for shape in [(4, 1, 2, 3, 1), (4, 2, 3, 1), (4, 2, 3), (4, 6)]],
)
def test_batch_and_case_axes_are_optional(shape, count, had_case_axis):
    cases = read_cases(np.resize(STORED, shape), [IMAGE])
    assert (len(cases), cases.had_case_axis) == (count, had_case_axis)
    np.testing.assert_array_equal(cases.case(count - 1)[0], STORED, strict=True)


def test_floats_are_quantized_with_halves_away_from_zero():
    cases = read_cases(np.array([[0, 0.25, -0.25], [1, 68.5, -59]], ">f4"), [IMAGE])
    assert cases.arrays[0].ravel().tolist() == [-10, -9, -11, -8, 127, -128]
    assert not cases.warnings


def test_floats_on_another_scale_are_clipped_with_a_warning():
    cases = read_cases(np.full((2, 3), 255.0), [IMAGE])
    assert (cases.arrays[0] == 127).all()
    assert cases.warnings == ("The data for 'image' was clipped: 100% of it lies outside -59 to 68.5.",)


@pytest.mark.parametrize(("value", "stored", "reading"), [(np.uint8(5), 0, "real"), (-100, -100, "already quantized")])
def test_integers_of_another_type_are_read_in_the_one_way_that_fits(value, stored, reading):
    cases = read_cases(np.full((2, 3), value), [IMAGE])
    assert (cases.arrays[0] == stored).all() and f"read as {reading} values" in cases.warnings[0]


@pytest.mark.parametrize("keys", [("image", "y"), ("in0", "in1"), ("arr_0", "arr_1")])
def test_an_npz_is_matched_by_name_or_number(tmp_path, keys):
    with (path := tmp_path / "my data.NPZ").open("wb") as file:
        np.savez(file, **{keys[0]: np.asfortranarray(STORED), keys[1]: 7})
    cases = read_cases(path, [IMAGE, INDEX])
    assert [array.tobytes() for array in cases.case(0)] == [STORED.tobytes(), np.int32(7).tobytes()]
    assert cases.labels is None


def test_one_npy_for_each_input(tmp_path):
    np.save(tmp_path / "a.npy", STORED)
    np.save(tmp_path / "b.npy", [7])
    assert read_cases([tmp_path / "a.npy", tmp_path / "b.npy"], [IMAGE, INDEX]).case(0)[1] == [7]


def test_labels_come_with_the_data_or_apart():
    assert read_cases({"x": STORED, "y": np.array([3])}, [IMAGE]).labels == [3]
    assert read_cases({"x": STORED, "y": np.array([3])}, [IMAGE], labels=np.array([4])).labels == [4]


@pytest.mark.parametrize(
    ("data", "inputs", "message"),
    [
        (np.zeros((2, 4)), [IMAGE], r"shape \[1, 2, 3, 1\], and the data has \[2, 4\]"),
        (np.zeros((1, 1, 3, 2)), [IMAGE], "Transpose"),
        (np.zeros((0, 2, 3)), [IMAGE], "shape"),
        (STORED.astype(np.uint8) + 100, [IMAGE], "uint8 from 100 to 105, which fits neither"),
        (STORED.astype(int), [IMAGE], r"could be either real values \(-59 to 68.5\) or stored ones \(int8\)"),
        (np.array([2**40]), [INDEX], "Bring it in range"),
        (np.full((2, 3), np.nan), [IMAGE], "NaN"),
        (np.full((2, 3), "a"), [IMAGE], "real numbers"),
        (np.array([0.5]), [INDEX], "fractions"),
        (STORED, [IMAGE, INDEX], "'y' or in1"),
        ({"in0": STORED, "in1": np.array([1, 2])}, [IMAGE, INDEX], "different numbers of cases"),
    ],
)
def test_unsuitable_data_is_explained(data, inputs, message):
    with pytest.raises(InputError, match=message):
        read_cases(data, inputs)


def test_unreadable_files_are_explained_and_nothing_is_unpickled(tmp_path):
    np.savez(tmp_path / "whole.npz", STORED)
    (tmp_path / "cut.npz").write_bytes((tmp_path / "whole.npz").read_bytes()[:100])
    (tmp_path / "text.npy").write_text("1,2,3")
    np.save(tmp_path / "pickled.npy", np.array([{}], object))
    for name, message in [("cut.npz", "Save it again"), ("text.npy", "not an .npy"), ("pickled.npy", "pickle")]:
        with pytest.raises(InputError, match=message):
            read_cases(tmp_path / name, [IMAGE])
    with pytest.raises(InputError, match="No such file"):
        read_cases(tmp_path / "absent.npy", [IMAGE])


REAL = np.array([[0.5, -1.5, 2, 3, 10.5, -20], [1, 2, 3, 4, 5, 6.5]])
TABLE = "0.5,-1.5,2,3,10.5,-20\n1,2,3,4,5,6.5\n"


@pytest.mark.parametrize(
    ("name", "contents"),
    [
        ("plain.csv", TABLE.encode()),
        ("no extension", TABLE.encode()),
        ("excel.CSV", f"a,b,c,d,e,f\n{TABLE},,,,,\n".replace("\n", "\r\n").encode("utf-8-sig")),
        ("german.csv", f"Messung 1;;;;;\n\n{TABLE}".replace(",", ";").replace(".", ",").encode("cp1252")),
        ("unicode.txt", TABLE.replace(",", "\t").replace("-", "\N{MINUS SIGN}").encode("utf-16")),
        ("quoted.csv", b'"0,5","-1,5",2,3,"10,5",-20\n1,2,3,4,5,"6,5"'),
        ("pandas.csv", b",0,1,2,3,4,5\n0,0.5,-1.5,2,3,10.5,-20\n1,1,2,3,4,5,6.5\n"),
        ("savetxt.txt", b"# a comment\n5e-01 -1.5e+00 2.0\n3 10.5 -20\n1 2 3\n4 5 6.5\n"),
        ("x.float32.bin", REAL.astype("<f4").tobytes()),
        ("x.raw", (2 * REAL - 10).astype(np.int8).tobytes()),
        ("x.int8.csv", b"-9,-13,-6,-4,11,-50\n-8,-6,-4,-2,0,3\n"),
    ],
)
def test_tables_and_raw_bytes_as_people_save_them(tmp_path, name, contents):
    (path := tmp_path / name).write_bytes(contents)
    assert read_cases(path, [IMAGE]).arrays[0].reshape(2, 6).tolist() == (2 * REAL - 10).tolist()


def test_a_column_of_labels_is_taken_apart(tmp_path):
    (path := tmp_path / "x.csv").write_text("Label,a,b,c,d,e,f\n7,0.5,0,0,0,0,0\n3,0,0,0,0,0,1\n")
    cases = read_cases(path, [IMAGE])
    assert (cases.labels.tolist(), cases.arrays[0].ravel()[[0, -1]].tolist()) == ([7, 3], [-9, -8])


@pytest.mark.parametrize(
    ("name", "contents", "message"),
    [
        ("x.csv", b"1,2,3,4,5,6\n", r"could be either.* x\.int8\.csv"),
        ("x.csv", b"1.5,2,3,4,5,6\n1,2,n/a,4,5,6\n", "Line 2, column 3 holds 'n/a'"),
        ("x.csv", b"1.5,2,3,4,5,6\n#DIV/0!,2,3,4,5,6\n", "Line 2, column 1 holds '#DIV/0!'"),
        ("x.csv", b"#N/A,2,3,4,5,6\n1.5,2,3,4,5,6\n", "Line 1, column 1 holds '#N/A'"),
        ("x.csv", b"1.5,2,3,4,5,6\n1,2,3\n", "Line 2 has 3 numbers"),
        ("x.csv", b"1,250;2;3;4;5;6\n", "decimals or thousands"),
        ("x.csv", b"1.5,2,3,4\n", "Give a row of 6"),
        ("x.int8.csv", b"1,2,3,4,5,300\n", "named as int8, and holds 300"),
        ("x.bin", bytes(7), "no whole number of cases"),
        ("x.bin", REAL.astype("<f4").tobytes(), r"look more like float32.* x\.float32\.bin"),
        ("x.npy", b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        ("x", b"\x89PNG\r\n", "image file"),
        ("x.csv", b"", "empty"),
    ],
)
def test_a_doubtful_file_is_not_guessed_at(tmp_path, name, contents, message):
    (path := tmp_path / name).write_bytes(contents)
    with pytest.raises(InputError, match=message):
        read_cases(path, [IMAGE])


def test_generated_cases_repeat_and_reach_both_extremes():
    first, again, other = (generate_cases([IMAGE], 9, seed).arrays[0] for seed in (1, 1, 2))
    assert (first.shape, first.dtype, first.min(), first.max()) == ((9, 1, 2, 3, 1), np.int8, -128, 127)
    assert (first == again).all()
    assert (first != other).any()
