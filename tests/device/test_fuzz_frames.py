"""Spoilt frames at both ends of the link. Most get a new CRC, so that they reach what lies behind that check."""

import itertools
import struct
import time

import pytest

from aotc.device.agent import Agent
from aotc.device.channel import Channel
from aotc.device.connect import build
from aotc.device.link import QueueLink
from aotc.device.model import Firmware
from aotc.device.native import native_link
from aotc.device.protocol import Decoder, Frame, Reply, Request, pack_words
from aotc.targets.boards import stand_in
from aotc.targets.cores import TARGETS
from tests.support.fuzz import fuzz, mutate
from tests.support.handwritten import BUILD_ID, INTERFACE, require_tools_for, running_sum
from tests.support.running import SANITIZERS

pytestmark = pytest.mark.soak

INPUTS = [bytes([1, 2, 3, 4])]


@pytest.fixture
def link(tmp_path):
    host = stand_in(TARGETS["host"])
    require_tools_for(host.target)
    program, _ = build(Firmware(running_sum(), INTERFACE, BUILD_ID, cflags=SANITIZERS), host, tmp_path)
    with native_link(program) as link:
        yield link


def infer(link, seconds=10):
    return Agent(Channel(link, seconds), INTERFACE, BUILD_ID).infer(INPUTS).outputs


def conversation(link):
    """The requests of one inference, and their replies, each as its kind and then its body."""
    sent, heard = bytearray(), bytearray()
    tapped = QueueLink("tap", lambda data: (sent.extend(data), link.write(data)))
    tapped.read = lambda: (data := link.read(), heard.extend(data))[0]
    assert infer(tapped) == INPUTS
    sides = [{f.sequence: f for f in Decoder().feed(bytes(each)) if f.kind != Reply.PROGRESS} for each in (sent, heard)]
    return [[pack_words(frame.kind) + frame.body for frame in side.values()] for side in sides]


def framed(sequence, message):
    return Frame(sequence, *struct.unpack_from("<I", message + bytes(4)), message[4:]).encode()


def test_the_agent_survives_any_request_under_the_sanitizers(link):
    requests, _ = conversation(link)
    sequences, decoder = itertools.count(0, 3), Decoder()

    def attempt(message):
        first, hello = next(sequences), pack_words(Request.HELLO, BUILD_ID)
        noise = message if first % 2 else b""
        link.write(framed(first, hello) + framed(first + 1, message) + noise + framed(first + 2, hello))
        kinds, deadline = {}, time.monotonic() + 30
        while first + 2 not in kinds:
            assert time.monotonic() < deadline, "the agent stopped answering"
            kinds |= {frame.sequence: frame.kind for frame in decoder.feed(link.read())}
        return Reply(kinds[first + 1]).name if first + 1 in kinds else "ignored"

    outcomes = fuzz(attempt, [*requests, pack_words(Request.CHECKSUM, 0, 0, 8)], 1000)
    assert outcomes["DONE"] > 100 and outcomes["REFUSED"] > 100 and not outcomes["refused"]
    assert infer(link) == INPUTS


def test_the_host_survives_any_reply(link):
    _, replies = conversation(link)

    def spoil_one(rng, _):
        at = rng.integers(len(replies))
        return bytes([at]) + mutate(rng, replies[at].ljust(8, b"\0"))

    def attempt(mutant):
        script = iter([*replies[: mutant[0]], mutant[1:], *replies[mutant[0] + 1 :]])

        def answer(request):
            (frame,) = Decoder().feed(request)
            replay.arrivals.put(mutant + framed(frame.sequence, next(script, pack_words(Reply.REFUSED))))
            replay.arrivals.put(framed(frame.sequence, pack_words(Reply.REFUSED)))  # in place of a time-out

        replay = QueueLink("replay", answer)
        assert list(map(len, infer(replay))) == list(INTERFACE.output_bytes)

    outcomes = fuzz(attempt, [b""], 1000, mutate=spoil_one)
    assert outcomes["accepted"] > 100 and outcomes["refused"] > 100
