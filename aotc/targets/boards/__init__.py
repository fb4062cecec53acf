"""Boards: a core, a memory map and a serial port. Each is a TOML file, beside this module or the user's own."""

import re
from collections.abc import Container
from dataclasses import dataclass, field, replace
from itertools import combinations
from pathlib import Path

from aotc.errors import InputError, naming, unknown
from aotc.records import Count, read_versioned, to_record
from aotc.targets.cores import TARGETS, Architecture, Target, find_target
from aotc.targets.memories import Kind, Memory, Region

_FORMAT_VERSION = 2
_ORDINARY_SECTION = re.compile(r"\.(text|rodata|data)(\.|$)")
_GUESTS_SHARE, _GUEST_ALIGNMENT = 5 / 8, 4096  # of a stand-in's flash or RAM, for a board's other memories
_SHIPPED = Path(__file__).resolve().parent


@dataclass(frozen=True)
class Arduino:
    """How PlatformIO names a board that it builds with the Arduino framework."""

    platform: str
    board: str
    counter: str = "micros()"  # a C++ expression


@dataclass(frozen=True)
class PicoSdk:
    """PICO_BOARD and PICO_PLATFORM."""

    board: str
    platform: str


@dataclass(frozen=True)
class EspIdf:
    """IDF_TARGET."""

    target: str


@dataclass(frozen=True)
class Board:
    """docs/boards.md describes each field."""

    name: str
    directory: Path  # where the files of `port` are looked for first
    target: Target
    flash: Memory  # where code and constants go unless they name a section
    ram: Memory  # and likewise the arena and the stack
    memories: dict[str, Memory] = field(default_factory=dict)  # any others, by name
    vectors: Region | None = None
    description: str = ""
    tested: str = "by its author"
    clock_hz: Count = 0
    baud: Count = 115200
    counter: str = "cycles"
    port: tuple[str, ...] = ()
    defines: dict[str, Count] = field(default_factory=dict)
    qemu: tuple[str, ...] = ()
    arduino: Arduino | None = None
    pico_sdk: PicoSdk | None = None
    esp_idf: EspIdf | None = None
    flash_command: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not self.baud or max(self.baud, self.clock_hz, *self.defines.values()) >= 1 << 32:
            raise InputError("baud must be positive, and it, clock_hz and each define must fit in 32 bits.")
        if names := [name for name in self.defines if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII)]:
            raise InputError(f"The define {names[0]!r} is not a C identifier.")
        for name in self.memories:
            if name in ("flash", "ram", "vectors", "slot") or not re.fullmatch(r"[a-z][a-z0-9_]*", name):
                raise InputError(f"A memory cannot be named {name!r}. Use a new name in lower case, such as dtcm.")
        for (name, memory), (other, second) in combinations(self.all_memories.items(), 2):
            if other in self.memories and memory.overlaps(second):
                raise InputError(f"The memories {name} and {other} overlap. Check their origins and sizes.")
        if not (self.flash.mapped and self.ram.mapped):
            raise InputError("flash and ram must be mapped. List a memory that is not under [memories.NAME].")

    @property
    def all_memories(self) -> dict[str, Memory]:
        return {"flash": self.flash, "ram": self.ram, **self.memories}

    def home_of(self, section: str | None, kind: Kind) -> str:
        """The name of the memory that such a section goes in."""
        starts = {name: getattr(memory.sections, kind) for name, memory in self.all_memories.items()}
        homes = [name for name, start in starts.items() if section and start and section.startswith(start)]
        return max(homes, key=lambda name: len(starts[name]), default="flash")

    def has_no_place_for(self, section: str, kind: Kind) -> bool:
        """Whether no memory takes it, and nor would any linker script."""
        is_listed = (start := getattr(self.flash.sections, kind)) and section.startswith(start)
        return self.home_of(section, kind) == "flash" and not (is_listed or _ORDINARY_SECTION.match(section))

    @property
    def is_shipped(self) -> bool:
        return self.directory == _SHIPPED

    @property
    def has_sdk(self) -> bool:
        """Whether a vendor's SDK supplies its start-up code, linker script and serial driver."""
        return bool(self.arduino or self.pico_sdk or self.esp_idf)

    @property
    def is_bare_metal(self) -> bool:
        """Whether aotc supplies its start-up code and linker script."""
        return not self.has_sdk and self.target.architecture is not Architecture.HOST


def find_board(name: str | Path) -> Board:
    """A shipped board by its name, or the user's own by the path of its TOML file."""
    shipped = _shipped_files()
    path = shipped.get(str(name).lower(), Path(name))
    if name in TARGETS:
        raise InputError(f"{name} is a core, not a board. Give it with --target, or choose from `aotc boards`.")
    if path.suffix.lower() != ".toml" and not path.is_file():
        raise unknown("board", str(name), shipped)
    data = read_versioned(path, _FORMAT_VERSION)
    with naming(path):
        if not isinstance(core := data.pop("target", None), str):
            raise InputError('It must name its core, as in: target = "cortex-m4"')
        target = find_target(core)
    name = re.sub(r"[^\w.-]", "_", path.stem, flags=re.ASCII)  # it goes into comments and build files
    return to_record(Board, data, path, name=name, directory=path.resolve().parent, target=target)


def shipped_names() -> list[str]:
    return list(_shipped_files())


def shipped_boards() -> list[Board]:
    return [find_board(name) for name in _shipped_files()]


def stand_in(target: Target) -> Board:
    """What a model is run on when only a core is named."""
    if target.architecture is Architecture.HOST:
        anywhere = Memory(0, 1 << 32)
        return Board("host", _SHIPPED, target, anywhere, anywhere, port=("stdio.c",), counter="")
    return replace(find_board(target.stand_in), target=target)


def stand_in_for(board: Board, used: Container[str] = ()) -> Board:
    """An emulated board whose memories take the same sections as this one's, and have the same waits.

    Of its other memories, those that are `used` are cut from the end of the emulated flash or RAM, and are mapped.
    """
    emulated, others = stand_in(board.target), dict[str, Memory]()

    def remainder(own: Memory, host: Memory, is_volatile: bool) -> Memory:
        guests = {name: x for name, x in board.memories.items() if name in used and x.is_volatile == is_volatile}
        end = host.end
        for name, guest in guests.items():
            nbytes = min(guest.bytes, int(_GUESTS_SHARE * host.bytes / len(guests)))
            end -= nbytes + -nbytes % _GUEST_ALIGNMENT
            others[name] = replace(guest, origin=end, bytes=nbytes, mapped=True, persistent=not is_volatile)
        return replace(own, origin=host.origin, bytes=end - host.origin)

    flash, ram = remainder(board.flash, emulated.flash, False), remainder(board.ram, emulated.ram, True)
    return replace(emulated, flash=flash, ram=ram, memories=others)


def _shipped_files() -> dict[str, Path]:
    return dict(sorted((file.stem, file) for file in _SHIPPED.glob("*.toml")))
