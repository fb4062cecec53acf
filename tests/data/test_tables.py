import numpy as np
import pytest

from aotc.data import read_cases
from aotc.errors import InputError
from aotc.ir import DType, Tensor, TensorType

# A delimiter, a decimal mark, a line end and an encoding.
DIALECTS = [
    (",", ".", "\n", "utf-8"),
    (",", ".", "\r\r\n", "utf-8-sig"),
    (", ", ".", "\r", "utf-16-be"),
    (";", ",", "\r\n", "cp1252"),
    ("\t", ".", "\r\n", "utf-16"),
    ("\t", ",", "\n", "utf-32"),
    ("|", ".", "\n", "utf-16-le"),
]


@pytest.fixture(params=DIALECTS, ids=repr)
def read(request, tmp_path):
    delimiter, point, line_end, encoding = request.param

    def read(text, shape, name="x.csv"):
        spelled = {",": delimiter, ".": point if "," in text else ".", "/": line_end}
        (path := tmp_path / name).write_bytes(f"{text}/".translate(str.maketrans(spelled)).encode(encoding))
        return read_cases(path, [Tensor("x", TensorType((1, *shape), DType.FLOAT32))])

    return read


@pytest.mark.parametrize("name", ["x.csv", "x.dat"])
@pytest.mark.parametrize(
    ("text", "shape", "values"),
    [
        ("Run 1//a,b,°C/0.5,1,2/3,4,5", (3,), [0.5, 1, 2, 3, 4, 5]),
        ("0.5,1,2,/3,4,5,/,,,", (2, 3), [0.5, 1, 2, 3, 4, 5]),
        ("a,b,c,notes/0.5,1,2,/3,4,5,", (3,), [0.5, 1, 2, 3, 4, 5]),
        (",a,b,c/,0.5,1,2", (3,), [0.5, 1, 2]),
        ("0.5,1,2//3,4,5", (2, 3), [0.5, 1, 2, 3, 4, 5]),
        ("x,y,z/0.5,1,2", (3,), [0.5, 1, 2]),
        ("x,y/0.5,1", (2,), [0.5, 1]),
        ("Na,K,Ca/0.5,1,2", (3,), [0.5, 1, 2]),
        ("time,a/5,1/4,1", (2,), [5, 1, 4, 1]),
        ("Acceleration in g/0.5/1.5/2.5", (3,), [0.5, 1.5, 2.5]),
        (",0/0,0.5/1,1.5", (1,), [0.5, 1.5]),
        ("value/0/0.5/1.5", (1,), [0, 0.5, 1.5]),
        ("0/0.5/1/1.5", (1,), [0, 0.5, 1, 1.5]),
        ("0/0.5/1.5", (3,), [0, 0.5, 1.5]),
        ("0,1,2/3,4,5", (2, 3), [0, 1, 2, 3, 4, 5]),
    ],
)
def test_a_table_with_one_reading(read, name, text, shape, values):
    cases = read(text, shape, name)
    assert (cases.arrays[0].ravel().tolist(), cases.labels, cases.warnings) == (values, None, ())


@pytest.mark.parametrize(
    ("text", "shape", "values", "line"),
    [
        ("0.5,1/2,3/,/4,5/6,7", (2, 2), [0.5, 1, 2, 3, 4, 5, 6, 7], 3),
        ("a,b/g,g/0.5,1", (2,), [0.5, 1], 2),
        ("0,1/0.5,1.5", (2,), [0.5, 1.5], 1),
        ("0,1/0.5,1/2.0,3", (2,), [0.5, 1, 2, 3], 1),
        ("0/0.5/1.0", (1,), [0.5, 1], 1),
        ("0/0.5/1.5/2.5", (3,), [0.5, 1.5, 2.5], 1),
    ],
)
def test_a_row_that_is_passed_over_is_named(read, text, shape, values, line):
    cases = read(text, shape)
    assert cases.arrays[0].ravel().tolist() == values
    assert [f"line {line} " in warning for warning in cases.warnings] == [True]


@pytest.mark.parametrize("heading", ["a,b,label", "# a,b,Class", "x1,x2,y", "a,b,target/g,g,-"])
def test_labels_are_no_feature(read, heading):
    cases = read(f"{heading}/0.5,1,7", (2,))
    assert (cases.arrays[0].tolist(), cases.labels.tolist()) == ([[[0.5, 1]]], [7])
    with pytest.raises(InputError, match="not named like a feature"):
        read(f"{heading}/0.5,1,7", (3,))


@pytest.mark.parametrize(
    ("text", "shape", "message"),
    [
        ("a,b,c/0.5,,/1.5,,/2.5,,", (3,), "Only 1 of its 3 columns"),
        ("0.5,,/1.5,,/2.5,,", (3,), "Only 1 of its 3 columns|3 rows of 2"),
        ("a,b,c/,,0.5/,,1.5/,,2.5", (3,), "Only 1 of its 3 columns"),
        ("a,b,c,d/0.5,1/2,3", (2, 2), "Only 2 of its 4 columns"),
        ("a,b,c/0.5,,1", (2,), "Line 2, column 2 holds nothing"),
        *((f"a,b,c/{x},{x},{x}/0.5,1,2", (3,), "Line 2 holds") for x in ["NA", "null", "?", "-", "None", "#VALUE!"]),
        ("NA,,/0.5,1,2", (3,), "Line 1 holds 'NA'"),
        ("a/50%/0.5", (1,), "Line 2 holds '50%'"),
        ('a/""/0.5', (1,), "Line 2 holds"),
        ("a,b/0.5,/1.5,/2.5,", (3,), "Only 1 of its 2 columns"),
        ("a/NA/0.5", (1,), "Line 2 holds 'NA'"),
        ("0,1,NA/0.5,1,2", (3,), "Line 1, column 3 holds 'NA'"),
        ("0,,1/0.5,1,2", (3,), "Line 1, column 2 holds nothing"),
        ("0.5,1,2/,,/0.5,1,2/0.5,1,2/1,1,1", (4, 3), "Line 2 is empty"),
        ("0.5//1.5/2.5", (3,), "Line 2 is empty"),
        ("0/0.5/1.5", (1,), "could be values, or the heading"),
        ("0,1,2/4,5,6", (3,), "could be values, or the heading"),
        ("0,1,2/0.5,1,2", (3,), "could be values, or the heading"),
        ("t,x,y,z/0,0.5,1,2", (3,), "1 rows of 4"),
        ("timestamp,a,b/10,0.5,1/20,2,3", (3,), "'timestamp' is not named like a feature"),
        ("a,b/1,0.5,1/2,2,3", (3,), "counts the rows"),
    ],
)
def test_a_table_with_two_readings_is_refused(read, text, shape, message):
    with pytest.raises(InputError, match=message):
        read(text, shape)


@pytest.mark.parametrize(
    ("text", "message"),
    [("a b c\n0.5  \n1.5  \n2.5  \n", "Only 1 of its 3"), ("0.5 1 2\n  \n3 4 5\n", "Line 2 is empty")],
)
def test_empty_cells_between_spaces(tmp_path, text, message):
    (path := tmp_path / "x.txt").write_text(text)
    with pytest.raises(InputError, match=message):
        read_cases(path, [Tensor("x", TensorType((2, 3), DType.FLOAT32))])


@pytest.mark.parametrize("text", ["0\n2\n1\n", "id,label\n7,0\n8,2\n9,1\n"])
def test_a_file_of_labels(tmp_path, text):
    (path := tmp_path / "y.csv").write_text(text)
    cases = read_cases(np.zeros(3), [Tensor("x", TensorType((1,), DType.FLOAT32))], labels=path)
    assert cases.labels.ravel().tolist() == [0, 2, 1]
