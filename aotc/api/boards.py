"""Lists the shipped boards."""

from dataclasses import dataclass

from aotc.targets.boards import shipped_boards


@dataclass(frozen=True)
class BoardSummary:
    name: str
    target: str
    flash_bytes: int
    ram_bytes: int
    tested: str
    description: str


def boards() -> list[BoardSummary]:
    return [
        BoardSummary(board.name, board.target.name, board.flash.bytes, board.ram.bytes, board.tested, board.description)
        for board in shipped_boards()
    ]
