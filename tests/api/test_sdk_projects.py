"""Projects for the Pico SDK and ESP-IDF. Neither is at hand, so each is built for this computer against a stand-in."""

import json
import shlex
import subprocess
import sys

import pytest

import aotc
from aotc.device.templates import write_files
from tests.api.test_projects import AWKWARD, MODELS, call, line_for_zeros
from tests.support.tools import require

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs a POSIX C library")

SERIAL = """#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
static inline int next_byte(void) { int byte = getchar(); if (byte == EOF) exit(0); return byte; }
"""
STAND_INS = {
    "pico_sdk_init.cmake": """include_directories(${CMAKE_CURRENT_LIST_DIR})
macro(pico_sdk_init)
  add_library(pico_stdlib INTERFACE)
  add_library(tinyusb_device INTERFACE)
endmacro()
"""
    + "".join(f"macro(pico_{x})\nendmacro()\n" for x in ("enable_stdio_usb", "enable_stdio_uart", "add_extra_outputs")),
    "pico/stdlib.h": SERIAL
    + """#define stdio_init_all()
#define getchar_timeout_us(time) next_byte()
#define putchar_raw putchar
#define time_us_32() 0
""",
    "tools/cmake/project.cmake": """macro(project name)
  _project(${name} C)
  set(PROJECT_DIR ${PROJECT_SOURCE_DIR})
  include_directories($ENV{IDF_PATH})
  add_subdirectory(main)
  add_executable(${name} $ENV{IDF_PATH}/start.c)
  target_link_libraries(${name} main)
endmacro()
macro(idf_component_register)
  cmake_parse_arguments(IS "" "" "SRC_DIRS;INCLUDE_DIRS" ${ARGN})
  list(TRANSFORM IS_SRC_DIRS APPEND /*.c)
  file(GLOB found ${IS_SRC_DIRS})
  set(COMPONENT_LIB main)
  add_library(main ${found})
  target_include_directories(main PRIVATE ${IS_INCLUDE_DIRS})
endmacro()
""",
    "start.c": "void app_main(void);\nint main(void) { app_main(); }\n",
    "esp_cpu.h": "#define esp_cpu_get_cycle_count() 0\n",
    "driver/uart.h": SERIAL
    + """#define ESP_ERROR_CHECK(call)
#define uart_read_bytes(uart, to, count, time) (*(to) = (uint8_t)next_byte(), 1)
#define uart_write_bytes(uart, from, count) fwrite(from, 1, count, stdout)
""",
}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    require("cmake", "cc", "c++")
    write_files(sdk := tmp_path / "the sdk", STAND_INS)
    monkeypatch.setenv("PICO_SDK_PATH", str(sdk))
    monkeypatch.setenv("IDF_PATH", str(sdk))
    return tmp_path / "my project"


def printed_lines(folder):
    call(["cmake", "-B", "build"], folder)
    call(["cmake", "--build", "build"], folder)
    return subprocess.check_output([folder / "build/firmware"], input=b"", timeout=30).decode().splitlines()


@pytest.mark.parametrize(("board", "format", "main"), [("pico2", "pico-sdk", "src"), ("esp32-c6", "esp-idf", "main")])
def test_a_project_prints_the_right_outputs_and_has_the_cflags_as_they_were_given(folder, board, format, main):
    cflags = shlex.quote(f"-DTEXT={json.dumps(AWKWARD, ensure_ascii=False)}")
    aotc.project(MODELS[1:], folder, board=board, format=format, cflags=cflags)
    (folder / main / "say.c").write_text(
        "#include <stdio.h>\n#include <stdlib.h>\nvoid exit(int status) { puts(TEXT); fflush(stdout); _Exit(status); }"
    )
    assert printed_lines(folder) == [*(line_for_zeros(*model) for model in MODELS[1:]), AWKWARD]


def test_flashing_builds_a_pico_sdk_project_and_runs_the_flash_command(tmp_path, folder):
    command = shlex.join(["cp", "firmware", str(tmp_path / "flashed")])
    with pytest.raises(aotc.ToolError, match="loop://"):  # where no board answers
        aotc.verify(MODELS[2][1], board="pico2", port="loop://", flash=True, flash_command=command, timeout=1)
    assert b"model output 0" in (tmp_path / "flashed").read_bytes()


@pytest.mark.parametrize(
    ("board", "format", "cure"),
    [
        ("pico", "esp-idf", "platformio or pico-sdk"),
        ("esp32-c6", "platformio", "esp-idf"),
        ("virt", "pico-sdk", "platformio or cmake or make"),
    ],
)
def test_a_format_that_does_not_suit_the_board_is_refused(tmp_path, board, format, cure):
    with pytest.raises(aotc.InputError, match=rf"Use --format {cure}\."):
        aotc.project(MODELS[2][1], tmp_path / "project", board=board, format=format)
