"""aotc boards"""

from dataclasses import asdict

import aotc
from aotc.cli.common import JsonFlag, with_options
from aotc.cli.terminal import say, say_json, say_table


@with_options()
def command(as_json: JsonFlag = False) -> None:
    """List the boards that --board knows, and how each was tested.

    Example: aotc boards --json
    """
    boards = aotc.boards()
    if as_json:
        say_json({"boards": [asdict(board) for board in boards]})
        return
    rows = (
        [
            each.name,
            each.target,
            f"{each.flash_bytes >> 10}K",
            f"{each.ram_bytes >> 10}K",
            each.tested,
            each.description,
        ]
        for each in boards
    )
    say_table(["Board", "Core", "Flash", "RAM", "Tested", ""], rows, [0, 1, 4, 5])
    say("None has been tested on real hardware. For another board, give --board a TOML file of your own.")
