"""QEMU has no caches, but it can list what the start-up code writes to the core's registers."""

import re
import subprocess

import pytest

from aotc.device.firmware import link_image
from aotc.device.qemu import qemu_command
from aotc.device.templates import write_files
from aotc.device.toolchain import find_toolchain
from aotc.targets.boards import stand_in
from aotc.targets.cores import find_target
from tests.support.handwritten import require_tools_for

ASK_FOR_A_RESET = "int main(void) { *(volatile unsigned *)0xe000ed0c = 0x05fa0004; }"
CCR, ICIALLU = 0xD14, 0xF50
CACHES, LOOP_CACHE = 3 << 16, 1 << 19


def writes_at_start_up(core, work):
    require_tools_for(target := find_target(core))
    board, log = stand_in(target), work / "writes.log"
    elf = link_image(board, find_toolchain(target), [], write_files(work, {"main.c": ASK_FOR_A_RESET}), work, [])
    command = [*qemu_command(board, elf), "-no-reboot", "-serial", "none", "-trace", f"nvic_sysreg_write,file={log}"]
    subprocess.run(command, check=True, timeout=60, capture_output=True)
    return [(int(at, 16), int(data, 16)) for at, data in re.findall(r"addr (\w+) data (\w+)", log.read_text())]


@pytest.mark.parametrize(
    ("core", "wanted"),
    [
        ("cortex-m33", 0),
        ("cortex-m7", CACHES),
        ("cortex-m55", CACHES | LOOP_CACHE),
        ("cortex-m85", CACHES | LOOP_CACHE),
    ],
)
def test_a_core_s_caches_are_emptied_and_then_turned_on(tmp_path, core, wanted):
    writes = writes_at_start_up(core, tmp_path)
    emptied, turned_on = False, 0
    for register, value in writes:
        emptied |= register == ICIALLU
        if register == CCR:
            assert emptied or not value & CACHES
            turned_on |= value & (CACHES | LOOP_CACHE)
    assert writes and turned_on == wanted
