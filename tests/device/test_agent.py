import itertools
import time
import zlib
from contextlib import ExitStack

import pytest

from aotc.device.agent import Agent
from aotc.device.channel import Channel, FaultError
from aotc.device.connect import build, connect
from aotc.device.firmware import agent_files
from aotc.device.image import Image
from aotc.device.link import QueueLink
from aotc.device.model import Firmware
from aotc.device.native import native_link
from aotc.device.protocol import Decoder, Frame, Overrun, Region, Reply, Request, pack_words
from aotc.device.rig import Rig
from aotc.device.templates import write_files
from aotc.device.toolchain import STRICT_C, find_toolchain
from aotc.errors import ToolError
from aotc.targets.boards import find_board, stand_in
from aotc.targets.cores import TARGETS
from tests.support.handwritten import BUILD_ID, INTERFACE, require_tools_for, running_sum
from tests.support.proxy import proxy

HOST = stand_in(TARGETS["host"])
ONES = [bytes([1, 1, 1, 1])]


def firmware(misbehaviour=""):
    return Firmware(running_sum(misbehaviour), INTERFACE, BUILD_ID)


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    require_tools_for(HOST.target)
    checked = Firmware(running_sum(), INTERFACE, BUILD_ID, cflags="-fsanitize=address,undefined -fno-sanitize-recover")
    return build(checked, HOST, tmp_path_factory.mktemp("agent"))[0]


@pytest.fixture
def link(program):
    with native_link(program) as link:
        yield link


def agent_on(link, build_id=BUILD_ID, seconds=10):
    return Agent(Channel(link, seconds), INTERFACE, build_id)


def replies(link, *frames):
    """The kind of the reply to each frame."""
    decoder, kinds = Decoder(), []
    link.write(b"".join(frame.encode() for frame in frames))
    deadline = time.monotonic() + 10
    while len(kinds) < len(frames) and time.monotonic() < deadline:
        kinds += [frame.kind for frame in decoder.feed(link.read())]
    return kinds


def test_state_carries_from_one_inference_to_the_next_until_rewound(link):
    agent = agent_on(link)
    assert [agent.infer(ONES).outputs[0][0] for _ in range(3)] == [1, 2, 3]
    agent.rewind([ONES])
    assert agent.infer(ONES).outputs[0][0] == 2


def test_checksums_are_zlibs(link):
    agent = agent_on(link)
    agent.load(ONES)
    assert agent.checksum(Region.ARENA, 1, 15) == zlib.crc32(agent.read(Region.ARENA, 1, 15))


def test_stale_firmware_is_caught(link):
    with pytest.raises(ToolError, match=r"stale.*12345678.*0000abcd"):
        agent_on(link, 0xABCD)


def test_a_repeated_run_is_answered_but_not_run_again(link):
    agent = agent_on(link)
    link.write = lambda data, write=link.write: write(data * 3)
    assert [agent.infer(ONES).outputs[0][0] for _ in range(2)] == [1, 2]


def test_requests_out_of_sequence_or_out_of_bounds_are_turned_down(link):
    def read(sequence, region, offset, count):
        return Frame(sequence, Request.READ, pack_words(region, offset, count))

    exchanges = [
        (read(1, 0, 0, 1), Reply.LOST),
        (Frame(5, Request.HELLO, pack_words(BUILD_ID)), Reply.DONE),
        (read(4, 0, 0, 1), Reply.LOST),
        (read(7, 0, 0, 1), Reply.LOST),
        (read(6, 0, 12, 4), Reply.DONE),
        (read(7, 0, 13, 4), Reply.REFUSED),
        (read(8, 0, 0xFFFFFFFF, 2), Reply.REFUSED),
        (read(9, 4, 0, 1), Reply.REFUSED),
        (Frame(10, Request.WRITE, pack_words(Region.FIRST_TENSOR, 0) + bytes(5)), Reply.REFUSED),
        (Frame(11, Request.WRITE), Reply.REFUSED),
        (Frame(12, Request.RUN, pack_words(0, 5, 1)), Reply.REFUSED),
        (Frame(13, 99), Reply.REFUSED),
    ]
    frames, expected = zip(*exchanges, strict=True)
    assert replies(link, *frames) == list(expected)


def test_noise_and_overlong_frames_leave_the_agent_listening(link):
    link.write(bytes(range(256)) * 4 + b"\x01" * 1000 + Frame(1, Request.HELLO, bytes(400)).encode() + b"unfinished")
    assert agent_on(link).infer(ONES).outputs == ONES


def test_a_banner_and_an_echo_are_ignored(link):
    def echo(data, write=link.write):
        link.arrivals.put(b"Booting...\r\n" + data)
        write(data)

    link.write = echo
    assert agent_on(link).infer(ONES).outputs == ONES


class Rebooting(QueueLink):
    """Replaces the device with a new one, before the requests with these numbers."""

    def __init__(self, program, stack, when):
        super().__init__("a rebooting device", self.deliver)
        self.boot = lambda: stack.enter_context(native_link(program))
        self.device, self.when, self.numbers = self.boot(), when, itertools.count()

    def deliver(self, data):
        if next(self.numbers) in self.when:
            self.device = self.boot()
        self.device.write(data)

    def read(self):
        return self.device.read()


@pytest.mark.parametrize("request_number", range(5, 10))
def test_a_reset_at_any_point_is_survived_with_the_state_rebuilt(program, request_number):
    with ExitStack() as stack:
        agent = agent_on(Rebooting(program, stack, {request_number}))
        assert [agent.infer(ONES).outputs[0][0] for _ in range(4)] == [1, 2, 3, 4]
        assert agent.resets == 1


def test_a_device_that_keeps_resetting_is_given_up(program):
    with ExitStack() as stack, pytest.raises(ToolError, match="keeps resetting"):
        agent_on(Rebooting(program, stack, range(2, 1000, 3))).infer(ONES)


def test_a_slow_link_only_has_to_make_progress(link):
    def slowly(data):
        time.sleep(0.15)
        return data

    with proxy(link, slowly) as url, connect(firmware(), HOST, Rig(port=url, timeout=1.5)) as (agent, _):
        assert [agent.infer(ONES).outputs[0][0] for _ in range(3)] == [1, 2, 3]


@pytest.mark.parametrize(
    ("to_host", "message"),
    [(lambda data: b"", "Nothing arrived.*flashed"), (lambda data: b"hello, world\n", "hello, world.*baud rate")],
)
def test_a_port_without_an_agent_says_what_to_check(link, to_host, message):
    with proxy(link, to_host=to_host) as url, pytest.raises(ToolError, match=message), ExitStack() as stack:
        stack.enter_context(connect(firmware(), HOST, Rig(port=url, timeout=1)))


@pytest.mark.parametrize("board", ["mps2-an386", "virt"])
def test_a_fault_reports_its_pc_and_step(board):
    require_tools_for((board := find_board(board)).target)
    with connect(firmware("if (index == 2) __builtin_trap();"), board, Rig()) as (agent, setup):
        with pytest.raises(FaultError) as fault:
            agent.infer(ONES)
        assert (fault.value.step, setup.image.function_at(fault.value.pc)) == (2, "net_step")


@pytest.mark.parametrize("board", ["microbit", "netduinoplus2", "sifive_e"])
def test_instructions_stack_and_guard_bytes_are_reported(board):
    require_tools_for((board := find_board(board)).target)
    code = 'volatile char deep[600]; deep[0] = bytes[16] = 0; (void)deep; __asm__(".rept 250\\nnop\\n.endr");'
    with connect(firmware(code), board, Rig()) as (agent, setup):
        report = agent.infer(ONES).report
    assert 1000 <= report.ticks / setup.ticks_per_unit <= 1120
    assert 600 <= report.stack_bytes <= 640
    assert report.overrun == Overrun.ARENA


def test_a_step_longer_than_systicks_period_is_counted_in_full():
    require_tools_for((board := find_board("netduinoplus2")).target)
    loop = 'int count = 5000000; __asm__ volatile("1: subs %0, #1\\nbne 1b" : "+r"(count) :: "cc");'
    with connect(firmware(loop), board, Rig()) as (agent, setup):
        assert agent.infer(ONES).report.ticks / setup.ticks_per_unit == pytest.approx(40_000_000, abs=200)


@pytest.mark.parametrize("target", ["cortex-m0plus", "cortex-m4", "rv32imc"])
def test_the_agent_is_small_and_builds_without_warnings(tmp_path, target):
    require_tools_for(TARGETS[target])
    write_files(tmp_path, agent_files([INTERFACE]) | running_sum())
    toolchain = find_toolchain(TARGETS[target], cflags="-Wconversion -Wshadow -pedantic")
    images = [Image.read(path) for path in toolchain.compile(sorted(tmp_path.glob("aotc_*.c")), tmp_path, STRICT_C)]
    assert sum(image.flash_bytes for image in images) < 3000
    assert sum(image.ram_bytes for image in images) < 400
