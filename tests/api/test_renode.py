"""Opt-in, since Renode is large: set AOTC_RENODE to a conda environment that holds renode-cli."""

import os

import pytest

import aotc
from tests.support.commands import three_convolutions
from tests.support.firmware import agent_image
from tests.support.renode import renode

ENVIRONMENT = os.environ.get("AOTC_RENODE")
FROM_FLASH = "cpu VectorTableOffset 0x08000000"
H7_SUPPLY_IS_READY = 'sysbus Tag <0x58024804, 0x58024807> "CSR1" 0x2000'  # Renode has no model of the power controller


@pytest.mark.skipif(not ENVIRONMENT, reason="AOTC_RENODE is not set")
@pytest.mark.parametrize(
    ("board", "platform", "uart", "setup"),
    [
        ("nucleo-f401re", "stm32f4.repl", "usart2", FROM_FLASH),
        ("nucleo-f446re", "stm32f4.repl", "usart2", FROM_FLASH),
        ("nucleo-h743zi", "stm32h743.repl", "usart3", f"{FROM_FLASH}\n{H7_SUPPLY_IS_READY}"),
        ("netduinoplus2", "stm32f4.repl", "usart1", FROM_FLASH),
        ("nrf52840-dk", "nrf52840.repl", "uart0", ""),
        ("sifive_e", "sifive-fe310.repl", "uart0", ""),
    ],
)
def test_the_firmware_verifies_in_renode(tmp_path, board, platform, uart, setup):
    model = three_convolutions(size=12)
    elf = agent_image(model, tmp_path, board=board)
    with renode(ENVIRONMENT, platform, uart, elf, tmp_path, setup) as port:
        result = aotc.verify(model, board=board, port=port, timeout=60)
    assert result and result.count and result.stack_bytes, str(result)
