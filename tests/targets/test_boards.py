import pytest

import aotc
from aotc.errors import InputError
from aotc.targets.boards import find_board, shipped_boards, stand_in
from aotc.targets.cores import TARGETS
from aotc.targets.memories import Cache, Memory
from tests.support.commands import accumulator

MINE = """version = 1
target = "cortex-m4"
flash = { origin = 0x0800_0000, bytes = 65536 }
ram = { origin = 0x2000_0000, bytes = 8192 }
port = ["port.c"]
"""


def test_every_core_has_a_stand_in():
    assert [stand_in(target).target for target in TARGETS.values()] == list(TARGETS.values())


def test_no_shipped_board_claims_hardware():
    emulators = {"QEMU", "Renode", "QEMU, Renode", "rp2040js"}
    assert {board.tested for board in shipped_boards()} <= emulators | {"built only", "compiled, not linked"}


def test_a_users_file_is_read_as_windows_saves_it(tmp_path):
    (path := tmp_path / "my board.TOML").write_text(MINE, encoding="utf-8-sig", newline="\r\n")
    board = find_board(path)
    assert (board.name, board.ram, board.is_shipped) == ("my_board", Memory(0x2000_0000, 8192), False)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("version = 1", "version = 3", "of version 3.*reads versions up to 2"),
        ("version = 1", 'version = "3"', "of version 3"),
        ("version = 1", "version = 0", "Its version, 0, is no version"),
        ("version = 1", "version = true", "is no version of this format. Write: version = 2"),
        ("version = 1", 'version = "1.0.3"', "Its version, '1.0.3', is no version"),
        ("version = 1", "", "must state its format"),
        ('target = "cortex-m4"', "", "must name its core"),
        ("cortex-m4", "cortex-m5", "Did you mean"),
        ("port =", "ports =", "Unknown key 'ports'. Did you mean 'port'"),
        ('["port.c"]', '"port.c"', "port must be a list"),
        ('["port.c"]', "[1]", r"port\[0\] must be text, not a whole number"),
        ("bytes = 8192", "size = 8192", "Unknown key 'ram.size'"),
        ("port =", "name = 'x'\nport =", "Unknown key 'name'"),
        ("port =", "arduino = { platform = 'a', bord = 'b' }\nport =", "Did you mean 'arduino.board'"),
        ("8192", '"8K"', "ram.bytes must be a whole number"),
        ("8192", "-1", "ram.bytes is negative"),
        (", bytes = 8192", "", "'ram.bytes' is missing"),
        ("8192 }", "8192", "line 4"),
        ("65536", "65536, cache = { bytes = 96, line_bytes = 12, ways = 2 }", "power of two"),
        ("65536", "65536, cache = { bytes = 96, line_bytes = 16, ways = 4 }", "cannot have 4 ways"),
        ("65536", "65536, mapped = false", "must be mapped"),
        ("8192", "8192, sections = { code = 'a b' }", "section name 'a b'"),
        ("port =", "memories.tcm = { origin = 0, bytes = 4, wait = 1 }\nport =", "Unknown key 'memories.tcm.wait'"),
        ("port =", "memories.tcm = { origin = 0x2000_1000, bytes = 4 }\nport =", "ram and tcm overlap"),
        ("port =", "memories.ram = { origin = 0, bytes = 4 }\nport =", "cannot be named 'ram'"),
    ],
)
def test_mistakes_in_a_board_file_are_named(tmp_path, old, new, message):
    (path := tmp_path / "mine.toml").write_text(MINE.replace(old, new))
    with pytest.raises(InputError, match=message):
        find_board(path)


def test_a_version_in_quotes_is_that_version(tmp_path):
    (path := tmp_path / "mine.toml").write_text(MINE.replace("version = 1", 'version = "1"'))
    assert find_board(path).ram.bytes == 8192


def test_only_firmware_needs_a_board_s_port(tmp_path):
    (path := tmp_path / "mine.toml").write_text(MINE.replace('port = ["port.c"]', ""))
    assert aotc.compile(accumulator(), tmp_path / "out", board=path, agent=True).signature.target == "cortex-m4"
    with pytest.raises(InputError, match="Firmware for mine needs a serial driver"):
        aotc.project(accumulator(), tmp_path / "project", board=path)


def test_an_unknown_board_gets_a_suggestion():
    with pytest.raises(InputError, match="Did you mean 'nucleo-f401re'"):
        find_board("nucleo_f401re")


def test_a_board_lists_its_memories(tmp_path):
    (path := tmp_path / "mine.toml").write_text(
        MINE.replace("version = 1", "version = 2")
        + "[memories.qspi]\norigin = 0x9000_0000\nbytes = 4096\nwait_cycles = 40\nsections.constants = '.qspi'\n"
        + "cache = { bytes = 256, line_bytes = 32, ways = 4 }"
    )
    flash, _, qspi = find_board(path).all_memories.values()
    assert (flash.jump_wait, flash.cache_for_data, flash.sections.names) == (0, None, ())
    assert (qspi.fetch_wait, qspi.cache_for_data, qspi.sections.names) == (40, Cache(256, 32, 4), (".qspi",))
