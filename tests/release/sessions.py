"""One conversation over the serial protocol, with a model whose build ID never changes."""

from unittest import mock

from aotc.device import connect
from aotc.device.agent import Agent
from aotc.device.channel import Channel
from aotc.device.model import Firmware
from aotc.device.protocol import Region
from aotc.targets.boards import stand_in
from aotc.targets.cores import TARGETS
from tests.support.handwritten import BUILD_ID, INTERFACE, running_sum


def agent_program(folder):
    firmware = Firmware(running_sum(), INTERFACE, BUILD_ID, None, "", ())
    return connect.build(firmware, stand_in(TARGETS["host"]), folder)[0]


def converse(link):
    """Makes every kind of request. Gives two outputs, and the checksum of the state."""
    with mock.patch("secrets.randbits", return_value=0xFFFF_FFFA):  # so that the sequence wraps around
        agent = Agent(Channel(link, 10), INTERFACE, BUILD_ID)
    outputs = [agent.infer([data]).outputs[0] for data in (b"\1\0\2\3", b"\4\0\5\6")]
    return outputs, agent.checksum(Region.STATE, 0, 4)
