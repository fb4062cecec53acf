import shutil
import subprocess

import numpy as np
import pytest

from aotc.errors import InputError
from aotc.frontend.formats import Format, identify

MODEL = b"\x1c\0\0\0TFL3" + bytes(range(256)) + b"??// /* \\x1cA\x1cA\0001" + bytes(7)
SIGNED = np.frombuffer(MODEL, np.int8).tolist()


def listed(spelling="0x{:02x}", values=MODEL):
    return ", ".join(map(spelling.format, values))


def words(size):
    return listed("0x{:x}ULL", np.frombuffer(MODEL, f"<u{size}").tolist())


def quoted(spell, contents=MODEL):
    return "\n".join(f'"{"".join(map(spell, contents[i : i + 5]))}"' for i in range(0, len(contents), 5))


def escaped(byte):
    return "\\" * (byte in b"\"'?\\") + chr(byte) if 32 <= byte < 127 else {10: "\\n"}.get(byte, f"\\{byte:03o}")


def array(elements, declaration="const unsigned char g[]"):
    return f"{declaration} = {{\n  {elements}\n}};\n"


HEX, SIZE = listed(), len(MODEL)
SOURCES = {
    "octal": array(listed("0{:o}")),
    "binary": array(listed("0b{:b}")),
    "suffixes": array(listed("{}uL") + ","),
    "padded": array(listed("0x{:08X}")),
    "casts": array(listed("(char)0x{:x}"), "const char g[]"),
    "nested casts": array(listed("((unsigned char) ({}))", SIGNED)),
    "negative": array(listed("{}", SIGNED), "const signed char g[]"),
    "sign extended": array(listed("0x{:x}", [each % 2**32 for each in SIGNED]), "const char g[]"),
    "characters": array(", ".join(f"'{escaped(byte)}'" for byte in MODEL), "const char g[]"),
    "comments": array(listed("{} /* 1, ' \" // */").replace("*/,", "*/, // 2, /* \\\n 3,\n")),
    "macro": "#define M { \\\n" + HEX.replace(" ", " \\\n") + "}\nconst unsigned char g[] = M;",
    "bare macro": f"#define M {HEX}\n" + array("M"),
    "hex string": f"const char g[{SIZE}] =\n" + quoted("\\x{:02x}".format) + ";",
    "mixed string": "const char g[] = {" + quoted(escaped, MODEL[:-1]) + "};",
    "attributes": array(HEX, f'_Alignas(8) const unsigned char g[{SIZE}] __attribute__((section(".x"), aligned(16)))'),
    "implied zeros": array(listed(values=MODEL[:-7]), f"const unsigned char g[{SIZE:#x}]"),
    "neighbours": array(listed("{}.5f"), "float f[]") + 'char *s = "// {é";\n#ifndef G\n' + array(HEX) + "#endif\n",
    **{f"{8 * size} bits": array(words(size), f"const uint{8 * size}_t g[]") for size in (2, 4, 8)},
}


@pytest.mark.parametrize("name", SOURCES)
def test_an_array_is_read(name):
    assert identify(SOURCES[name].encode()) == (Format.TFLITE, MODEL)


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_a_c_compiler_reads_the_same(tmp_path):
    blocks = "".join(f"{{\n#undef M\n{source}\nfwrite(g, 1, sizeof g, stdout);}}" for source in SOURCES.values())
    blocks = blocks.replace('section(".x"), ', "")  # which a local cannot have
    (tmp_path / "a.c").write_text(f"#include <stdint.h>\n#include <stdio.h>\nint main(void) {{{blocks}}}", "utf-8")
    subprocess.run(["cc", "-w", "a.c", "-o", "a"], cwd=tmp_path, check=True)
    assert subprocess.check_output([tmp_path / "a"]) == MODEL * len(SOURCES)


@pytest.mark.parametrize(
    "source",
    [
        HEX + "\n",  # from xxd -i on a pipe
        f"model = bytes([{HEX}])",
        array(listed("static_cast<std::uint8_t>(0b0'{:b})")),
        array(listed("std::byte{{{}}}"), f"constexpr std::array<std::byte, {SIZE}> g"),
        array(listed("UINT8_C({})"), "const uint8_t g[MODEL_SIZE] PROGMEM"),
        array(HEX, "const int g[]"),
    ],
    ids=lambda source: source[-40:],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le"])
def test_other_spellings(source, encoding):
    assert identify(source.encode(encoding)) == (Format.TFLITE, MODEL)


REFUSED = [
    (array(f"{HEX}, 08"), f"Element {SIZE} of the C array is '08'"),
    (array(f"{HEX}, 256"), "does not fit its 8-bit"),
    (array(f"{HEX}, -129"), "does not fit its 8-bit"),
    (array(f"{words(2)}, (char)0x80"), "does not fit its 16-bit"),
    (array(f"{HEX}, 1 + 2"), "no plain integer"),
    (array(f"{HEX}, 1.5"), "no plain integer"),
    (array(f"{HEX}, 1 2"), "no plain integer"),
    (array(f"{HEX},, 2"), "no plain integer"),
    (array(f"{HEX}, (bool)2"), "no plain integer"),
    (array(f"{HEX}, 'ab'"), "no plain integer"),
    (array(f"{HEX}, LAST"), "'LAST'.*cc -E"),
    (array(listed("B({})")), r"'B\(28\)'.*cc -E"),
    (array(f"{HEX},\n#ifdef A\n1,\n#else\n2,\n#endif\n3"), "#ifdef.*cc -E"),
    (array(f'{HEX},\n#include "rest.inc"'), "#include.*cc -E"),
    (array('#include "model.inc"'), "includes its array's bytes"),
    (f"#define A {HEX}\n" + array("A, 1"), "put together from A"),
    (array(f"{HEX}, [400] = 1"), "designators"),
    (array(f"{{{HEX}}}, {{{listed(values=bytes(20))}}}", "char g[2][400]"), "more than one dimension"),
    (array(HEX, "char g[20]"), "declared with 20 elements"),
    (array(HEX, "char g[0x7fffffffff]"), "over the limit"),
    (array(HEX)[:200], "cut short|no plain integer"),
    (array(listed(values=range(99))), "No array in this C file holds a TFLite model"),
    (r'char g[] = "\x1c\x00\x00\x00\x54\x46\x4c\x33\x1cA";', "not the same one byte"),
    (r'char g[] = "\34\0\0\0TFL3é";', "not the same one byte"),
    (r'char g[] = "\34\0\0\0TFL3??/n";', "not the same one byte"),
    (r'char g[] = "\34\0\0\0TFL3" REST;', "mixed with 'REST'"),
    ("extern const unsigned char g[680] ALIGNED;", "only declares"),
]


@pytest.mark.parametrize(("source", "message"), REFUSED, ids=[message for _, message in REFUSED])
def test_what_is_not_certain_is_refused(source, message):
    with pytest.raises(InputError, match=message):
        identify(source.encode())
