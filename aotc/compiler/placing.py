"""From the options that say where things go to the places of a build, and what the user must then know."""

from collections.abc import Iterator
from functools import partial

from aotc.emit_c.source import Emitter
from aotc.errors import InputError, unknown
from aotc.ir import Graph, Node
from aotc.kernels.fetching import weight_bytes
from aotc.kernels.loop import LoopKernel
from aotc.ops.loop import from_inside
from aotc.options import Options, parse_bytes
from aotc.passes.channels.blocks import most_blocks, split_filters
from aotc.plan import ARENA_ALIGNMENT, FastRam
from aotc.targets.boards import Board
from aotc.targets.memories import Kind, Memory
from aotc.targets.places import MAIN_FLASH, MAIN_RAM, ArenaHome, Places

_USUAL_SHARE_BYTES, _LEAST_SHARE_BYTES = 8 << 10, 256
_BYTES_PER_FILTER = 12  # a bias, a multiplier and a shift, at their widest
_LEAST_FAST_BYTES = 64
_GUARD_BYTES = 64  # that the agent keeps around an arena
_UNKNOWN_WAIT = 0.5  # cycles for each byte of a slow RAM that is not known to be slower


def places_of(options: Options, board: Board | None) -> Places:
    weights = board.home_of(options.weights_section, "constants") if board else MAIN_FLASH
    kernels = board.home_of(options.kernels_section, "code") if board else MAIN_FLASH
    memory, share_bytes = board and board.memories.get(weights), parse_bytes(options.fetch_weights)
    if share_bytes is not None and share_bytes < _LEAST_SHARE_BYTES:
        raise InputError(f"--fetch-weights takes at least {_LEAST_SHARE_BYTES} bytes, such as 8K, not {share_bytes}.")
    if memory and not memory.mapped:
        share_bytes = share_bytes or _USUAL_SHARE_BYTES
    is_external = bool(memory and not memory.is_volatile) if board else bool(share_bytes and options.weights_section)
    arenas, fast_ram = _arenas(",".join(options.arenas), board) if options.arenas else ((), None)
    return Places(arenas, fast_ram, share_bytes, weights, kernels, is_external)


def _arenas(text: str, board: Board | None) -> tuple[tuple[ArenaHome, ...], FastRam]:
    if not board:
        if not text.strip()[:1].isdigit():
            raise InputError(f"--arenas {text} names memories. Give their --board, or only the fast arena's size: 16K.")
        homes = ArenaHome("fast", "fast"), ArenaHome("slow", MAIN_RAM)
        return homes, FastRam(_fast_bytes(parse_bytes(text) or 0), _UNKNOWN_WAIT)
    others = {name: memory for name, memory in board.memories.items() if memory.sections.arena}
    if not others:
        raise InputError(
            f"{board.name} lists no second RAM for an arena. Add one to a copy of its file, under [memories.NAME] with "
            'sections = { arena = ".NAME" }, or use --target with --arenas SIZE.'
        )
    first, _, slow = (each.strip() for each in text.rpartition(","))
    fast, _, size = (each.strip() for each in first.partition("="))
    if [fast, slow].count(MAIN_RAM) != 1 or not fast or (fast == MAIN_RAM and not size):
        raise InputError(
            f"--arenas {text}: name the fast memory and then the slow one. One of them is ram, which needs a size if "
            f"it is the fast one: {min(others)},ram or {min(others)}=16K,ram or ram=16K,{min(others)}."
        )
    if (other := slow if fast == MAIN_RAM else fast) not in others:
        raise unknown(f"memory of {board.name} for an arena", other, others)
    memories = board.all_memories
    room = memories[fast].bytes - _GUARD_BYTES
    if (nbytes := parse_bytes(size) or 0 if size else room) > memories[fast].bytes:
        raise InputError(f"--arenas {text}: {fast} has only {memories[fast].bytes:,} bytes on {board.name}.")
    sections = {other: others[other].sections.arena}
    homes = ArenaHome("fast", fast, sections.get(fast)), ArenaHome("slow", slow, sections.get(slow))
    wait = _wait(memories[slow]) - _wait(memories[fast])
    return homes, FastRam(_fast_bytes(min(nbytes, room)), wait if wait > 0 else _UNKNOWN_WAIT)


def _fast_bytes(nbytes: int) -> int:
    if nbytes < _LEAST_FAST_BYTES:
        raise InputError(f"A fast arena of {nbytes} bytes is of no use. Give --arenas at least {_LEAST_FAST_BYTES}.")
    return nbytes - nbytes % ARENA_ALIGNMENT


def _wait(memory: Memory) -> float:
    """For each byte, where it misses any cache."""
    return memory.wait_cycles / (cache.line_bytes if (cache := memory.cache_for_data) else 4)


def split_into_shares(graph: Graph, share_bytes: int) -> Graph:
    """Cuts each layer whose weights exceed a share into blocks of filters, which then take turns in the arena."""
    return from_inside(partial(_split, share_bytes=share_bytes), graph)


def _split(graph: Graph, share_bytes: int) -> Graph:
    counts = {node.outputs[0]: count for node in graph.nodes if (count := _blocks(node, share_bytes)) > 1}
    return split_filters(graph, counts) if counts else graph


def _blocks(node: Node, share_bytes: int) -> int:
    if not weight_bytes(node) or (most := most_blocks(node)) == 1:
        return 1
    weights = node.inputs[1].type
    nbytes = weights.nbytes + _BYTES_PER_FILTER * weights.shape[0]
    return -(-most // max(1, share_bytes * most // nbytes))


def place_notes(emitter: Emitter) -> Iterator[str]:
    settings, memory = emitter.settings, emitter.memory
    places, board, name = settings.places, settings.board, settings.name
    if places.arenas:
        sizes = zip(places.arenas, (memory.fast_arena, memory.slow_arena), strict=True)
        parts = (f"{nbytes:,} bytes {x.role}" + f" (in {x.memory})" * bool(board) for x, nbytes in sizes)
        yield f"There are two arenas: {', and '.join(parts)}."
    if places.fetches:
        stored, moved = emitter.weights_section_bytes, emitter.fetched_bytes
        yield f"A run fetches {moved:,} bytes through {name}_fetch, and {stored:,} are stored for that."
        bodies = (x.best.body for x in emitter.program.lowered.walk() if isinstance(x.best, LoopKernel))
        if any(body.shares and not body.holds_shares for body in bodies):
            yield "A loop whose weights exceed --fetch-weights fetches them at every step."
    if not board:
        return
    if not board.all_memories[places.weights_memory].mapped:
        yield f"{places.weights_memory} is not mapped, so {name}_fetch must be your driver."
    sections: dict[Kind, tuple[str, str | None]] = {
        "constants": ("--weights-section", settings.weights_section),
        "code": ("--kernels-section", settings.kernels_section),
    }
    for kind, (flag, section) in sections.items():
        if section and board.has_no_place_for(section, kind):
            offers = [f"{x} ({n})" for n, m in board.all_memories.items() if (x := getattr(m.sections, kind))]
            cure = f"It has {', '.join(offers)}" if offers else "List the memory in the board's file"
            yield (
                f"No memory of {board.name} takes {flag} {section}, so it counts as internal flash, where aotc's "
                f"linker scripts put it. {cure}."
            )
