"""All that the code of a matrix product depends on, so that layers of one shape share a routine."""

from dataclasses import dataclass
from typing import NamedTuple

from aotc.kernels.code import Struct
from aotc.kernels.requantize.rungs import Rung
from aotc.targets.armv7em.gemm_products import Block, unrolled_blocks
from aotc.targets.armv7em.requantize import Form

SLIM_ROUND = 4  # blocks


@dataclass(frozen=True, kw_only=True, eq=False)
class Header(Struct):
    blocks: int
    tile_bytes: int  # of all the tiles of four filters


class Rounds(NamedTuple):
    """A loop that is entered at its top, which saves a jump and lets the work of its blocks overlap."""

    ahead: int  # blocks before it
    blocks: int  # in each round
    are_two: bool = False  # so that the flags can count them

    @classmethod
    def cheapest(cls, block: Block, blocks: int, epilogue: Form) -> "Rounds | None":
        """With no more code than the loop for any number, and at most one more round."""
        most = unrolled_blocks(block)
        room = most + (epilogue.rung is Rung.FIXED_LINE)  # which is shorter by about a block
        ways = [cls(blocks % each, each) for each in range(1, min(most, blocks) + 1) if blocks % each + each <= room]
        best = min(ways, key=lambda each: (blocks // each.blocks, not each.ahead, sum(each)))
        rounds = blocks // best.blocks
        return best._replace(are_two=rounds == 2) if rounds <= -(-blocks // most) + 1 else None


@dataclass(frozen=True)
class Multiply:
    """After a `Header`, each tile of filters has: biases, any offsets, blocks, then multipliers and controls."""

    block: Block | None  # of the tiles of four filters, if there are any
    epilogue: Form
    shares_epilogue: bool  # one multiplier and control, before the first tile, serve all filters
    last_filters: int  # that are wanted of the last tile of four
    slim: Block | None = None  # of a tile of one or two filters after those
    blocks: int | None = None  # all unrolled, or else None for a loop over any number
    pairs_tiles: bool = False  # whether a round of the loop over tiles has two, which are unrolled
    out_skip: int = 0  # bytes of other groups' outputs
    out_distance: int = 0  # from the first pixel's outputs to the second's, if one pointer serves both
    is_in_place: bool = False  # there is one patch, which is the input itself
    overlap: int = 0  # if any, one more block follows the loop, and starts so many bytes early
    rounds: Rounds | None = None  # without them, the loop suits any number of blocks by a jump into its first round

    @property
    def any_block(self) -> Block:
        return next(filter(None, (self.block, self.slim)))

    @property
    def out_pointers(self) -> int:
        return 1 if self.out_distance else self.any_block.pixels

    @property
    def keeps_patch(self) -> bool:
        """Whether its pointer never moves, and the epilogue can spare its register."""
        return bool(self.blocks and self.out_pointers == 1)

    @property
    def needs_patch_end(self) -> bool:
        counts_rounds = not (self.rounds and self.rounds.are_two)
        return not self.blocks and bool(counts_rounds or self.slim or self.any_block.has_offsets)

    def slim_blocks(self, blocks: int) -> int:
        """Its loop makes whole rounds, so it reads beyond the patch, where its weights are zero."""
        return self.blocks or blocks + -blocks % SLIM_ROUND

    def counts(self, tiles: int, blocks: int) -> dict[str, float]:
        """The trips of the loops within a patch. The first round over the blocks is only partly filled."""
        unrolled = unrolled_blocks(self.any_block)
        rounds = blocks // self.rounds.blocks if self.rounds else -(-blocks // unrolled)
        counts = {"rounds": rounds, "filled": blocks / rounds / unrolled, "slim_rounds": -(-blocks // SLIM_ROUND)}
        return counts | {"tiles": tiles // (1 + self.pairs_tiles), "blocks": blocks}
