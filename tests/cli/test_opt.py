import pytest
from typer.testing import CliRunner

import aotc
from aotc.cli import application
from aotc.compiler.pipeline import PASSES
from aotc.frontend import load
from aotc.frontend.text import format_graph

TEXT = """aotc 1
input %x: int8[1,2,4,4] {scale=0.5}
const %w: int8[3,2,1,1] {scale=0.5} = random()
%s = conv2d(%x, %w, layout=nchw)
%y = requantize(%s, scale=8)
output %y
"""


@pytest.fixture
def model(tmp_path):
    (tmp_path / "net.aotc").write_text(TEXT)
    return tmp_path / "net.aotc"


def opt(*arguments):
    return CliRunner().invoke(application(), ["opt", *map(str, arguments)], catch_exceptions=False).output


def test_the_named_passes_run_in_order(model, tmp_path):
    assert opt(model) == format_graph(load(model))
    text = opt(model, "--passes", "convert-layout,fuse_tails")
    assert "conv2d(%x~2, %w) | requantize(scale=8.0)" in text
    opt(model, "--passes", "convert_layout", "-o", tmp_path / "nhwc.aotc")
    assert "transpose" not in opt(tmp_path / "nhwc.aotc", "--passes", "convert_layout", "--layout", "conv2d=nchw")
    assert "transpose" not in opt(model, "--passes", "all", "--input-layout", "nhwc", "--output-layout", "nhwc")


def test_mistakes_are_located(model):
    with pytest.raises(aotc.InputError, match="Did you mean 'fuse_tails'"):
        opt(model, "--passes", "fuse_tail")
    model.write_text(TEXT.replace("nchw", "ncwh"))
    with pytest.raises(aotc.InputError, match=r"net\.aotc: line 4, column 28: Expected nhwc or nchw"):
        opt(model)


def test_a_dump_has_a_loadable_file_for_each_pass(model, tmp_path):
    aotc.compile(model, tmp_path / "c", target="host", dump_ir=tmp_path / "dump")
    files = sorted((tmp_path / "dump").glob("*.aotc"))
    assert [file.stem[3:] for file in files] == ["import", *(each.__name__ for each in PASSES)]
    assert all(load(file).outputs["y"].shape == (1, 3, 4, 4) for file in files)
