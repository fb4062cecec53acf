import json
import shlex
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest

import aotc
from aotc import builder as b
from aotc.device.image import Image
from aotc.device.qemu import qemu_link
from aotc.targets.boards import find_board, shipped_boards
from tests.support.commands import accumulator, saved, three_convolutions
from tests.support.graphs import Network
from tests.support.handwritten import require_tools_for
from tests.support.platformio import offline_platformio
from tests.support.tools import require

MODELS = [("first", three_convolutions()), ("second", three_convolutions(size=9)), ("total", accumulator())]
BUILDS = {
    "make": ([["make"]], "build/firmware.elf"),
    "cmake": ([["cmake", "-B", "build"], ["cmake", "--build", "build"]], "build/firmware.elf"),
    "platformio": ([["pio", "run"]], ".pio/build/firmware/firmware.elf"),
}
FLASH = {"make": ["make", "flash"], "cmake": ["cmake", "--build", "build", "--target", "flash"]}
FLASH["platformio"] = ["pio", "run", "--target", "upload"]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    offline_platformio(tmp_path / "platformio", monkeypatch)
    return tmp_path / "my project"


def call(command, directory):
    require(command[0])
    done = subprocess.run(command, cwd=directory, capture_output=True, text=True, check=False)
    assert not done.returncode and "warning:" not in done.stderr, done.stdout + done.stderr
    return done.stdout


def built(folder, format):
    commands, elf = BUILDS[format]
    for command in commands:
        call(command, folder)
    return folder / elf


def printed_lines(board, elf, count):
    text, deadline = b"", time.monotonic() + 30
    with qemu_link(find_board(board), elf, elf.parent) as link:
        while text.count(b"\n") < count and time.monotonic() < deadline:
            text += link.read()
    return text.decode().splitlines()


def line_for_zeros(name, graph):
    zeros = np.zeros(graph.inputs[0].shape, np.int8)
    (output,) = aotc.run(graph, zeros).outputs.values()
    return f"{name} output 0: {output.tobytes()[:32].hex()}"


def test_a_project_holds_a_state_once(folder):
    board, x = find_board("microbit"), b.input("x", (1, 2560, 4), "int8", scale=1.0)
    require_tools_for(board.target)
    graph, options = b.model(b.mean(x, axes=(1,), scale=0.1)), {"board": "microbit", "hop": 1, "hop_axis": 1}
    aotc.project(graph, folder, format="make", **options)
    elf = built(folder, "make")
    assert board.ram.bytes / 2 < Image.read(elf).ram_bytes < board.ram.bytes
    assert printed_lines("microbit", elf, 1) == ["model output 0: 00000000"]
    assert aotc.verify(graph, elf=str(elf), cases=2, **options)


@pytest.mark.parametrize("board", ["mps2-an386", "virt-vector"])
@pytest.mark.parametrize("format", BUILDS)
def test_a_project_builds_prints_the_right_outputs_and_verifies(folder, format, board):
    require_tools_for(find_board(board).target)
    project = aotc.project(MODELS, folder, board=board, format=format)
    elf = built(folder, format)
    assert printed_lines(board, elf, len(MODELS)) == [line_for_zeros(*model) for model in MODELS]
    assert Image.read(elf).ram_bytes < project.arena_bytes + 600
    for _, graph in MODELS[1:]:
        assert aotc.verify(graph, board=board, elf=str(elf), cases=2)


@pytest.mark.parametrize(("board", "format"), [("mps3-an547", "make"), ("virt", "cmake")])
def test_a_project_with_a_float_model_builds_and_verifies(folder, board, format):
    """The second has no FPU, and the softmax needs the C library."""
    require_tools_for(find_board(board).target)
    graph = b.model(b.softmax(b.dense(b.input("x", (1, 9), "float32"), np.random.default_rng(0).normal(size=(4, 9)))))
    aotc.project([("net", graph)], folder, board=board, format=format)
    elf = built(folder, format)
    (line,) = printed_lines(board, elf, 1)
    assert np.frombuffer(bytes.fromhex(line.split()[-1]), "<f4").tolist() == [0.25] * 4
    assert aotc.verify(graph, board=board, elf=str(elf), cases=2)


@pytest.mark.parametrize(
    "board", [board.name for board in shipped_boards() if board.flash_command and not board.has_sdk]
)
def test_a_project_for_a_real_board_builds(folder, board):
    require_tools_for(find_board(board).target)
    aotc.project(MODELS[0][1], folder, board=board, format="make", stream_input=True)
    assert Image.read(built(folder, "make")).segments[0][0] == find_board(board).flash.origin


@pytest.mark.parametrize("format", BUILDS)
def test_a_users_board_brings_its_own_port_and_flash_command(tmp_path, folder, format):
    require("arm-none-eabi-gcc")
    (tmp_path / "port.c").write_text(
        '#include "aotc_board.h"\n'
        "void board_start(void) {}\n"
        "int aotc_port_read(void) { return (int)REGISTER(UART); }\n"
        "void aotc_port_write(uint8_t byte) { REGISTER(UART) = byte; }\n"
        "uint32_t aotc_port_counter(void) { return 0; }\n"
    )
    (board := tmp_path / "mine.toml").write_text(
        'version = 1\ntarget = "cortex-m0plus"\nport = ["port.c"]\ndefines = { UART = 0x40000000 }\n'
        "flash = { origin = 0, bytes = 65536 }\nram = { origin = 0x20000000, bytes = 8192 }\n"
        f"flash_command = {json.dumps(['cp', '{bin}', str(tmp_path / 'on the board; {x}')])}\n"
    )
    aotc.project(MODELS[0][1], folder, board=str(board), format=format)
    built(folder, format)
    call(FLASH[format], folder)
    assert (tmp_path / "on the board; {x}").read_bytes()[:4] == (0x20002000).to_bytes(4, "little")


@pytest.mark.parametrize("board", ["pico", "esp32-c3"])
def test_an_arduino_project_is_valid_for_platformio(folder, board):
    """No Arduino core is at hand, so this shows only that the sources are sound against a few declarations of it."""
    require("g++")
    aotc.project(MODELS, folder, board=board)
    call(["pio", "project", "config"], folder)
    (folder / "Arduino.h").write_text(
        "#include <stddef.h>\n#include <stdint.h>\nunsigned long micros();\n"
        "extern struct Port { void begin(unsigned long); int read(); size_t write(uint8_t); } Serial;\n"
        "extern struct Chip { uint32_t getCycleCount(); } ESP;\n"
    )
    call(["g++", "-Wall", "-fsyntax-only", "-I.", "-Ilib/aotc", "src/main.cpp", "lib/aotc/port/arduino.cpp"], folder)
    with pytest.raises(aotc.InputError, match="Use --format platformio"):
        aotc.project(MODELS, folder, board=board, format="make")


def wide_dense():
    net = Network(np.random.default_rng(0))
    return net.finish(net.dense(net.input((1, 1000)), 300, gain=1, activation="none"))


def test_generating_again_replaces_generated_files_and_never_the_users(folder):
    folder.mkdir()
    (folder / "README.md").write_text("mine")
    aotc.project(MODELS, folder, board="virt", format="make")
    (folder / "Makefile").write_text("edited")
    (folder / "generated/notes.txt").write_text("mine")
    (folder / "generated/first.c").write_text("spoiled")

    project = aotc.project(MODELS[:1], folder, board="virt", format="make")
    assert set(project.kept) == {folder / "README.md", folder / "Makefile"}
    assert [(folder / name).read_text() for name in ("README.md", "Makefile", "generated/notes.txt")] == [
        "mine",
        "edited",
        "mine",
    ]
    assert "first_run" in (folder / "generated/first.c").read_text()
    assert (folder / "generated/first.c.edited").read_text() == "spoiled"
    assert [note for note in project.notes if "first.c had been edited" in note and "first.c.edited" in note]
    assert not (folder / "generated/second.c").exists()
    assert "second" not in (folder / "src/main.c").read_text()


@pytest.mark.parametrize("name", ["link.ld", "aotc_startup.c", "port/ns16550_uart.c"])
def test_what_people_adapt_to_their_board_is_theirs_once_edited(folder, name):
    aotc.project(MODELS[0][1], folder, board="virt", format="make")
    (edited := folder / "generated" / name).write_text("edited")
    for _ in range(2):
        assert aotc.project(MODELS[1][1], folder, board="virt", format="make").kept == (edited,)
    assert edited.read_text() == "edited"


def test_an_unedited_linker_script_follows_the_board(folder):
    aotc.project(MODELS[0][1], folder, board="virt", format="make")
    project = aotc.project(MODELS[0][1], folder, board="mps2-an386", format="make")
    assert not project.kept and not list(folder.rglob("*.edited")) and not list(folder.rglob("ns16550*"))
    assert "mps2-an386" in (folder / "generated/link.ld").read_text()


def test_a_linker_script_of_which_the_record_has_no_digest_is_not_lost(folder):
    (folder / "generated").mkdir(parents=True)
    (folder / "generated/link.ld").write_text("edited")
    (folder / ".aotc-firmware-project.json").write_text('{"format_version": 1, "files": ["generated/link.ld"]}')
    project = aotc.project(MODELS[0][1], folder, board="virt", format="make")
    assert (folder / "generated/link.ld.edited").read_text() == "edited" and "link.ld.edited" in project.notes[-1]


AWKWARD = r"""a #b ; c;d $e ${f} $(g) $<h> 'i' "j" `k` \\ \# %l &m |n *o  é"""


@pytest.mark.parametrize(("format", "board"), [*((each, "mps2-an386") for each in BUILDS), ("make", "virt-vector")])
def test_cflags_reach_the_compiler_as_they_were_given(folder, format, board):
    require_tools_for(find_board(board).target)
    for text in (AWKWARD, "#changed"):
        words = [f"-DTEXT={json.dumps(text, ensure_ascii=False)}", "-D", "ONE=1", "-D", "TWO=2"]
        flags = shlex.join([*words, *find_board(board).target.cflags.split()])
        aotc.project(accumulator(), folder, board=board, format=format, cflags=flags)
        if text == AWKWARD:
            (folder / "src/main.c").write_text(
                '#include "aotc_models.h"\nint main(void) { return TEXT[ONE + TWO + *(volatile int *)main]; }\n'
            )
        assert text.encode() + b"\0" in b"".join(data for _, data in Image.read(built(folder, format)).segments)


@pytest.mark.parametrize("board", ["mps2-an386", "virt"])
def test_the_start_up_code_survives_link_time_optimisation(folder, board):
    require_tools_for(find_board(board).target)
    aotc.project(MODELS[0][1], folder, board=board, format="make", name="first", cflags="-flto")
    assert printed_lines(board, built(folder, "make"), 1) == [line_for_zeros(*MODELS[0])]


def test_a_core_with_an_fpu_links_under_the_soft_float_abi(folder):
    require_tools_for(find_board("virt").target)
    flags = "-march=rv32imafc_zicsr -mabi=ilp32"
    aotc.project(MODELS[0][1], folder, board="virt", format="make", name="first", cflags=flags)
    assert Image.read(built(folder, "make")).segments


@pytest.mark.parametrize(
    ("target", "has", "lacks"),
    [("cortex-m0plus", "rp2040", "esp32"), ("cortex-m55", "stm32", "esp32"), ("host", "esp32", "avr")],
)
def test_an_arduino_library_claims_only_architectures_that_can_have_its_core(folder, target, has, lacks):
    aotc.compile(accumulator(), folder, target=target, format="arduino")
    properties = dict(line.split("=") for line in (folder / "library.properties").read_text().splitlines())
    claimed = set(properties["architectures"].split(","))
    assert has in claimed and not claimed & {lacks, "*"}


@pytest.mark.parametrize(
    ("models", "board", "error", "message"),
    [
        ([three_convolutions(size=80)], "sifive_e", aotc.BudgetError, "bytes of RAM, and sifive_e has 16,384"),
        ([wide_dense()], "microbit", aotc.BudgetError, "bytes of flash, and microbit has 262,144"),
        ([("net", MODELS[0][1]), ("NET", MODELS[1][1])], "virt", aotc.InputError, "Name them apart"),
    ],
)
def test_a_refused_project_writes_nothing(folder, models, board, error, message):
    with pytest.raises(error, match=message):
        aotc.project(models, folder, board=board)
    assert not folder.exists()


USERS_MAIN = """
#include <string.h>
#include "net.h"
static long long arena[NET_ARENA_BYTES / 8 + 1];
int main(void) { memset(net_input0(arena), 0, NET_INPUT0_BYTES); net_run(arena); return 0; }
"""
# The few functions of each build system that its library calls, since neither is at hand.
STAND_INS = {
    "cmake": "add_subdirectory(net)\ntarget_link_libraries(app net::net)",
    "zephyr": """macro(zephyr_library_named)
endmacro()
function(zephyr_library_sources)
  target_sources(app PRIVATE ${ARGN})
endfunction()
function(zephyr_include_directories)
  target_include_directories(app PRIVATE ${ARGN})
endfunction()
add_subdirectory(net)""",
    "esp-idf": """function(idf_component_register)
  cmake_parse_arguments(PARSE_ARGV 0 IS "" "" "SRCS;INCLUDE_DIRS")
  target_sources(app PRIVATE ${IS_SRCS})
  target_include_directories(app PRIVATE ${IS_INCLUDE_DIRS})
endfunction()
add_subdirectory(net)""",
}


HOOK_LINES = {
    "cmake": """include(aotc.cmake)
aotc_add_model(net "my model.aotc" --target cortex-m4)
target_compile_options(aotc_net PRIVATE $<TARGET_PROPERTY:firmware,COMPILE_OPTIONS>)
target_link_libraries(firmware PRIVATE net::net)
""",
    "platformio": """extra_scripts = pre:aotc_hook.py
custom_aotc_models =
    net = "my model.aotc" --target cortex-m4
""",
}


@pytest.mark.parametrize("format", STAND_INS)
def test_a_cmake_based_library_drops_into_a_project(folder, format):
    aotc.compile(MODELS[0][1], folder / "net", target="cortex-m4", name="net", format=format)
    (folder / "main.c").write_text(USERS_MAIN)
    heading = "cmake_minimum_required(VERSION 3.16)\nproject(app C)\nadd_executable(app main.c)\n"
    (folder / "CMakeLists.txt").write_text(heading + STAND_INS[format])
    built(folder, "cmake")
    call([str(folder / "build/app")], folder)


@pytest.mark.parametrize("format", ["platformio", "arduino"])
def test_platformio_finds_and_builds_a_library(folder, format):
    require("arm-none-eabi-gcc")
    aotc.project(accumulator(), folder, board="mps2-an386", name="other")
    aotc.compile(MODELS[0][1], folder / "lib/net", board="mps2-an386", name="net", format=format)
    with (folder / "platformio.ini").open("a") as settings:
        settings.write("lib_compat_mode = off\n")  # an Arduino library is otherwise kept for the Arduino framework
    (folder / "src/main.c").write_text('#include "aotc_models.h"' + USERS_MAIN)
    assert "net_run" in Image.read(built(folder, "platformio")).symbols


@pytest.mark.parametrize("format", ["cmake", "platformio"])
def test_a_hook_compiles_the_model_again_only_when_it_changes(folder, format, monkeypatch):
    require("aotc", "arm-none-eabi-gcc")
    monkeypatch.setenv("PYTHONPATH", str(Path(aotc.__file__).parents[1]))
    aotc.project(accumulator(), folder, board="mps2-an386", name="other", format=format)
    aotc.hook(format, folder)
    (folder / "src/main.c").write_text('#include "aotc_models.h"' + USERS_MAIN)
    with (folder / {"cmake": "CMakeLists.txt", "platformio": "platformio.ini"}[format]).open("a") as build_file:
        build_file.write(HOOK_LINES[format])

    def build(graph=None):
        if graph:
            saved(graph, folder / "my model.aotc")
        output = "".join(call(command, folder) for command in BUILDS[format][0])
        return "Compiling the model net" in output, Image.read(folder / BUILDS[format][1]).flash_bytes

    first, unchanged, grown = build(three_convolutions()), build(), build(three_convolutions(32))
    assert (first[0], unchanged[0], grown[0]) == (True, False, True)
    assert grown[1] > first[1] + 1000


def test_the_agent_is_a_library_for_the_users_own_firmware(folder):
    require("cc")
    aotc.compile(MODELS[0][1], folder, target="host", agent=True)
    call(["cc", "-std=c99", "-Wall", "-Wextra", "-Werror", "-c", "aotc_agent.c", "aotc_models.c"], folder)
    undefined = {name for name, symbol in Image.read(folder / "aotc_agent.o").symbols.items() if "port" in name}
    assert {"aotc_port_read", "aotc_port_write", "aotc_port_counter"} <= undefined


def test_a_library_never_replaces_the_users_build_file(folder):
    folder.mkdir()
    (folder / "CMakeLists.txt").write_text("mine")
    with pytest.raises(aotc.InputError, match="in the way"):
        aotc.compile(MODELS[0][1], folder, target="cortex-m4", format="cmake")
    assert [path.name for path in folder.iterdir()] == ["CMakeLists.txt"]
