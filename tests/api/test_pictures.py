"""Picture files and folders as input, as people save them."""

import struct
import zlib

import numpy as np
import pytest
from PIL import Image

import aotc
from aotc import InputError
from aotc import builder as b
from aotc.ir import DType, Quant
from tests.support.commands import aotc_command, saved
from tests.support.media import passing

PIXELS = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)
PICTURE = Image.fromarray(PIXELS)
UNIT = Quant.per_tensor(1 / 255, -128)
COLOUR, GRAY = (passing((1, 4, 6, channels), DType.INT8, UNIT) for channels in (3, 1))
COLOURS = ("red", "lime", "blue")


def write(path, image=PICTURE, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, **options)
    return path


def seen(path, model=COLOUR, **options):
    return aotc.run(model, path, **options).outputs["y"][0]


def pixels_of(path, model=COLOUR, **options):
    return seen(path, model, **options).astype(int) + 128


@pytest.mark.parametrize(
    ("name", "image", "options"),
    [
        ("x.png", PICTURE, {}),
        ("X.BMP", PICTURE, {}),
        ("x.ppm", PICTURE, {}),
        ("x.jpg", PICTURE, {"format": "PNG"}),
        ("snapshot", PICTURE, {"format": "WEBP", "lossless": True}),
        ("x.png", PICTURE.convert("RGBA"), {}),
        ("x.gif", PICTURE.quantize(), {}),
        ("x.tif", PICTURE.convert("CMYK"), {}),
    ],
)
def test_any_encoding_gives_the_same_pixels(tmp_path, name, image, options):
    np.testing.assert_array_equal(pixels_of(write(tmp_path / name, image, **options)), PIXELS)


def test_a_photo_is_turned_upright(tmp_path):
    exif, upright = Image.Exif(), np.repeat(np.repeat(PIXELS[:1, :2], 4, 0), 3, 1)
    exif[0x0112] = 6
    path = write(tmp_path / "x.jpg", Image.fromarray(np.rot90(upright)), exif=exif, quality=100, subsampling=0)
    assert np.abs(pixels_of(path) - upright).max() <= 3


@pytest.mark.parametrize("suffix", ["png", "tif", "pgm"])
def test_16_bits_are_scaled(tmp_path, suffix):
    path = write(tmp_path / f"x.{suffix}", Image.fromarray(PIXELS[..., 0].astype(np.uint16) * 257))
    np.testing.assert_array_equal(pixels_of(path, GRAY), PIXELS[..., :1])
    np.testing.assert_array_equal(pixels_of(path), PIXELS[..., [0, 0, 0]])


def test_what_is_transparent_is_white(tmp_path):
    assert (pixels_of(write(tmp_path / "x.png", Image.new("RGBA", (6, 4), (9, 9, 9, 0)))) == 255).all()
    assert (pixels_of(write(tmp_path / "p.png", Image.new("P", (6, 4)), transparency=0)) == 255).all()


def test_another_size_is_cropped_and_resized_with_a_note(tmp_path):
    wide = np.zeros((40, 100, 3), np.uint8)
    wide[:, 20:80] = (255, 0, 0)
    results = aotc.run(GRAY, write(tmp_path / "x.png", Image.fromarray(wide)))
    assert (results.outputs["y"] == 76 - 128).all()
    assert all(each in " ".join(results.notes) for each in ("cropped about its centre and resized to 6x4", "gray"))


def test_a_float_model_must_be_told_its_normalisation(tmp_path):
    path, model = write(tmp_path / "x.png"), passing((1, 3, 4, 6))
    with pytest.raises(InputError, match="Give --input-mean and --input-std"):
        seen(path, model)
    for options in ({}, {"input_type": "float32"}, {"input_type": "int8"}):
        got = seen(path, passing((1, 4, 6, 3)), input_mean="10,20,30", input_std=50, **options)
        np.testing.assert_allclose(got, (PIXELS - np.array([10, 20, 30])) / 50, atol=1e-5)
    np.testing.assert_array_equal(seen(path, model, input_std=1), PIXELS.transpose(2, 0, 1))


def test_a_camera_gets_frames_of_its_format(tmp_path):
    path = write(tmp_path / "x.png")
    np.testing.assert_array_equal(pixels_of(path, input_format="rgb565be"), PIXELS & [0xF8, 0xFC, 0xF8])
    red = write(tmp_path / "red.png", Image.new("RGB", (64, 64), "red"))
    assert (pixels_of(red, GRAY, input_format="uyvy", input_size="16x8") == 76).all()


def claiming(width, height):
    def change(contents):
        header = b"IHDR" + struct.pack(">II", width, height) + contents[24:29]
        return contents[:12] + header + struct.pack(">I", zlib.crc32(header)) + contents[33:]

    return change


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda contents: contents[:70], "damaged"),
        (lambda contents: contents[:9], "damaged"),
        (claiming(9000, 9000), "more than 67,108,864 pixels"),
        (claiming(90000, 90000), "more than 67,108,864 pixels"),
        (lambda _: b"<!DOCTYPE html>", "web page"),
    ],
)
def test_a_damaged_or_huge_file_is_refused(tmp_path, change, message):
    path = write(tmp_path / "x.png")
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(InputError, match=rf"x\.png: .*{message}"):
        seen(tmp_path)


def colour_classifier(classes=3):
    """Its first three scores are the amounts of red, green and blue."""
    x = b.reshape(b.input("x", (1, 4, 6, 3), "float32"), shape=(1, 72))
    return b.model(b.dense(x, np.tile(np.eye(classes, 3), 24) / 24))


def labelled(folder, names=("a", "b", "c")):
    for name, colour in zip(names, COLOURS, strict=True):
        write(folder / name / "1.PNG", Image.new("RGB", (12, 8), colour))
    return folder


def labels_of(folder, classes=3):
    results = aotc.run(colour_classifier(classes), folder, input_std=255)
    return [(file.label, file.predicted) for file in results.files], " ".join(results.notes)


def test_subfolders_are_classes_and_litter_is_passed_over(tmp_path):
    for name in (".DS_Store", "a/._1.PNG", "a/Thumbs.db", "__MACOSX/a/1.PNG", ".git/x.png", "b/notes.txt"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("litter")
    write(tmp_path / "preview.png")
    write(labelled(tmp_path) / "c" / "more" / "2.png", Image.new("RGB", (6, 4), "red"))
    (tmp_path / "c" / "again").symlink_to(tmp_path)
    found, notes = labels_of(tmp_path)
    assert found == [(0, 0), (1, 1), (2, 2), (2, 0)]
    assert all(each in notes for each in ("sorted order: a, b, c", "notes.txt.", "preview.png", "2 more, the picture"))
    model = saved(colour_classifier(), tmp_path / ".model.aotc")
    lines = aotc_command("run", model, "--input", tmp_path, "--input-std", 255).stdout.splitlines()
    assert lines[-2].split()[1:] == ["a", "1.000", "should", "be", "c"]
    assert lines[-1] == "3 of 4 are right."


@pytest.mark.parametrize("text", ["red\nlime\nblue\n", "\ufeff0 Red\r\n1 Lime\r\n2 _blue_\r\n\r\n"])
def test_a_list_gives_the_order_of_the_classes(tmp_path, text):
    folder = labelled(tmp_path / "data", COLOURS)
    (listing := tmp_path / "labels.txt").write_bytes(text.encode())
    assert aotc.verify(colour_classifier(), folder, labels=listing, input_std=255, target="host").accuracy == 1
    listing.rename(folder / listing.name)
    assert labels_of(folder)[0] == [(2, 2), (1, 1), (0, 0)]


def test_subfolders_that_may_be_other_classes_are_no_labels(tmp_path):
    found, notes = labels_of(labelled(tmp_path / "few"), classes=4)
    assert found == [(None, 0), (None, 1), (None, 2)] and "3 subfolder(s), and 4 classes" in notes
    assert labels_of(labelled(tmp_path / "numbers", "027"), classes=11)[0] == [(0, 0), (2, 1), (7, 2)]
    for number in range(11):
        (tmp_path / "numbers" / str(number)).mkdir(exist_ok=True)
    assert "10 before 2" in labels_of(tmp_path / "numbers", classes=11)[1]
    (listing := tmp_path / "labels.txt").write_text("a\nb\nd\n")
    with pytest.raises(InputError, match="c is none of the classes: a, b, d"):
        aotc.verify(colour_classifier(), tmp_path / "few", labels=listing, input_std=255, target="host")


def test_a_folder_with_nothing_to_read_is_refused(tmp_path):
    with pytest.raises(InputError, match="no sounds or pictures"):
        seen(tmp_path)


def test_calibrating_on_pictures_applies_the_normalisation(tmp_path):
    options = {"input_mean": 128, "input_std": "64,32,16"}
    real = (np.eye(3)[:, None, None] * np.full((4, 6, 1), 255) - 128) / [64, 32, 16]
    from_files = aotc.calibrate(colour_classifier(), labelled(tmp_path), **options).quantization
    assert from_files == aotc.calibrate(colour_classifier(), {"x": real, "y": np.arange(3)}, **options).quantization
    assert from_files.accuracy == 1
