"""Every option, defined once: each field is a keyword of the Python API, a flag, and a key of aotc.toml."""

import os
import re
import reprlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from enum import StrEnum
from pathlib import Path
from typing import Any, Self

from aotc.errors import InputError, unknown

Several = tuple[str, ...]  # of a flag that may be repeated

CONFIG_NAME = "aotc.toml"
GOALS = ("balanced", "speed", "ram", "size")
_KINDS = {
    Several: "a list of strings",
    bool: "true or false",
    int | None: "a whole number",
    float | None: "a number",
    int | str | None: "a size",
}
_MOST_HERTZ = 1_000_000
_MOST_DECIBELS = 120  # about what float32 itself keeps
# NAME.h goes on the include path, where it would hide a standard header.
_RESERVED_NAMES = re.compile(
    "aotc(_.*)?|assert|complex|ctype|errno|features|fenv|float|inttypes|limits|locale|math|memory|setjmp|signal|"
    "std(arg|bool|def|int|io|lib)|strings?|time|unistd|wchar",
    re.IGNORECASE,
)


class Group(StrEnum):
    """Which commands have an option as a flag, and under what heading."""

    MODEL = "Reading the model"
    CODE = "Generating code"
    MEMORY = "Memory and speed"
    BUILD = "Building firmware"
    LINK = "Reaching a board"
    INSIGHT = "Looking inside"


def _option(group: Group, help: str, metavar: str = "", default: Any = None, short: str = "") -> Any:
    return field(default=default, metadata={"group": group, "help": help, "metavar": metavar, "short": short})


def _repeatable(help: str, metavar: str, group: Group = Group.MODEL) -> Any:
    return _option(group, help, metavar, ())


@dataclass(frozen=True, kw_only=True)
class Options:
    input_shape: tuple[str, ...] = _repeatable("Set an input's dimensions, such as 1,3,96,96.", "[NAME=]SHAPE")
    features: str | None = _option(Group.MODEL, "The front end: microwakeword, micro_speech or a model.", "NAME|FILE")
    sample_rate: int | None = _option(Group.MODEL, "The rate of the sound that the model takes.", "HZ")
    input_layout: tuple[str, ...] = _repeatable("Take images as nhwc or nchw.", "[NAME=]LAYOUT")
    output_layout: tuple[str, ...] = _repeatable("Give images as nhwc or nchw.", "[NAME=]LAYOUT")
    input_type: tuple[str, ...] = _repeatable("Take int8, uint8 or float32.", "[NAME=]TYPE")
    output_type: tuple[str, ...] = _repeatable("Give int8, uint8 or float32.", "[NAME=]TYPE")
    input_mean: tuple[str, ...] = _repeatable("Take pixels of 0 to 255, and subtract this from them.", "[NAME=]R,G,B")
    input_std: tuple[str, ...] = _repeatable("Take pixels of 0 to 255, and divide them by this.", "[NAME=]R,G,B")
    input_format: str | None = _option(
        Group.MODEL, "Take a camera's frames: rgb565, rgb565be, rgb888, grayscale, yuv422 or uyvy.", "FORMAT"
    )
    input_size: str | None = _option(Group.MODEL, "The camera's size, to be cropped and resized.", "WxH")
    state: tuple[str, ...] = _repeatable("Keep an output as state, and feed it to an input.", "OUTPUT=INPUT")
    hop: int | None = _option(Group.MODEL, "Take only the newest rows of a sliding window, so many at a time.", "ROWS")
    hop_axis: int | None = _option(Group.MODEL, "The axis of the first input that those rows run along.", "AXIS")
    plugin: tuple[str, ...] = _repeatable("A Python file that defines custom operators.", "FILE")
    calibrate: str | None = _option(Group.MODEL, "Quantize a float model on these typical inputs.", "FILE")
    min_snr: float | None = _option(Group.MODEL, "The signal-to-noise ratio that quantizing must keep (20).", "DB")
    precision: tuple[str, ...] = _repeatable("Quantize to int4, int8, int16 or float32.", "[LAYER=]TYPE")

    target: str | None = _option(Group.CODE, "The core to compile for, such as cortex-m4.", "CORE", short="-t")
    board: str | None = _option(Group.CODE, "A board's name or TOML file, which implies the target.", "BOARD")
    name: str = _option(Group.CODE, "The C identifier that starts every file name and symbol.", "NAME", "model")
    weights_section: str | None = _option(Group.CODE, "The linker section for the constants.", "SECTION")
    kernels_section: str | None = _option(Group.CODE, "The linker section for the hot code.", "SECTION")
    bindings: tuple[str, ...] = _repeatable("Also write bindings: cpp, rust or python.", "LANGUAGE,...", Group.CODE)

    optimize: str = _option(Group.MEMORY, f"What matters most: {', '.join(GOALS)}.", "GOAL", GOALS[0])
    ram_limit: int | str | None = _option(Group.MEMORY, "The most for arena, state and stack, such as 24K.", "BYTES")
    flash_limit: int | str | None = _option(Group.MEMORY, "The most for constants and code, such as 128K.", "BYTES")
    arenas: tuple[str, ...] = _repeatable(
        "Two arenas, the fast one first: dtcm,ram or ram=24K,psram, or without a board 24K.", "FAST,SLOW", Group.MEMORY
    )
    fetch_weights: int | str | None = _option(
        Group.MEMORY, "Read weights only through NAME_fetch, about so many at a time, such as 8K.", "BYTES"
    )
    stream_input: bool = _option(Group.MEMORY, "Take the input row by row, and never store it whole.", default=False)
    keep_input: bool = _option(Group.MEMORY, "Leave the inputs as they were after a run.", default=False)

    cc: str | None = _option(Group.BUILD, "The C compiler to build with.", "PROGRAM")
    cflags: str = _option(Group.BUILD, "Flags for that compiler, such as '-Os -flto'.", "FLAGS", "")
    link: tuple[str, ...] = _repeatable(
        "A C file, object or library that a custom operator needs.", "FILE", Group.BUILD
    )

    port: str | None = _option(Group.LINK, "The board's serial port, or any pyserial URL.", "PORT")
    baud: int | None = _option(Group.LINK, "The port's speed, if it is not the board's usual one.", "RATE")
    flash: bool = _option(Group.LINK, "Program the board first.", default=False)
    elf: str | None = _option(Group.LINK, "Firmware that you built, in place of aotc's own.", "FILE")
    timeout: int | None = _option(Group.LINK, "Give up after so many seconds without progress (15).", "SECONDS")
    dtr: bool = _option(Group.LINK, "Assert DTR while the port is open.", default=True)
    rts: bool = _option(Group.LINK, "Assert RTS while the port is open.", default=True)
    flash_command: str | None = _option(Group.LINK, "Programs the board, given {elf}, {bin} and {port}.", "COMMAND")
    reset_command: str | None = _option(Group.LINK, "Resets the board before the port is opened.", "COMMAND")

    explain_layout: bool = _option(Group.INSIGHT, "Say why each remaining transpose is there.", default=False)
    dump_ir: str | None = _option(Group.INSIGHT, "Write the graph as text after every pass.", "DIR")

    def __post_init__(self) -> None:
        for each in fields(self):
            object.__setattr__(self, each.name, _as_flag_text(getattr(self, each.name), each.type))
            _check_type(each.name, getattr(self, each.name), each.type)
        if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,63}", self.name):
            cure = re.sub(r"\W|^(?![A-Za-z])", lambda match: "_" if match[0] else "m", self.name, flags=re.ASCII)[:64]
            raise InputError(
                f"The name {self.name!r} is not a C identifier of up to 64 letters, digits and underscores that starts "
                f"with a letter. Try --name {cure}."
            )
        if _RESERVED_NAMES.fullmatch(self.name):
            raise InputError(f"The name {self.name!r} belongs to aotc or to a C header. Try --name my_{self.name}.")
        if self.optimize not in GOALS:
            raise unknown("goal to optimize for", self.optimize, GOALS)
        for section in (self.weights_section, self.kernels_section):
            if section is not None and not re.fullmatch(r"[A-Za-z0-9_.]+", section):
                raise InputError(f"The section name {section!r} may hold only letters, digits, dots and underscores.")
        for limit in (self.ram_limit, self.flash_limit, self.fetch_weights):
            parse_bytes(limit)
        if self.sample_rate is not None and not 1 <= self.sample_rate <= _MOST_HERTZ:
            raise InputError(f"--sample-rate takes samples in a second, such as 16000, not {self.sample_rate}.")
        if self.hop is not None and self.hop < 1:
            raise InputError(f"--hop takes the number of new rows in a run, which is at least 1, not {self.hop}.")
        if self.min_snr is not None and not 0 <= self.min_snr <= _MOST_DECIBELS:
            raise InputError(f"--min-snr takes from 0 to {_MOST_DECIBELS} decibels, such as 30, not {self.min_snr:g}.")

    @classmethod
    def load(cls, path: Path | str | None = None, *, model: Path | str | None = None) -> Self:
        """From a file, or else from the aotc.toml in the current folder or the nearest one above, if there is one.

        With a `model`, by its file or its name, the options in its table are included.
        """
        from aotc.settings import Settings

        settings = Settings.read(path)
        file, table = (None, None) if model is None else settings.find_model(model)
        if file and not table and not file.exists():
            raise InputError(f"{str(model)!r} is neither a model's file nor a [models.NAME] table of {settings.file}.")
        return cls(**vars(settings.options(model=table)))

    def updated(self, values: Mapping[str, Any]) -> Self:
        known = [each.name for each in fields(self)]
        for name in values:
            if name not in known:
                raise unknown("option", name, known)
        if values.get("board") or values.get("target"):  # either one replaces both
            values = {"board": None, "target": None, **values}
        return replace(self, **values)

    def updated_from_file(self, table: Mapping[str, Any], file: Path) -> Self:
        """Keys may be spelled as flags are, and paths are relative to the file."""
        values = {key.replace("-", "_"): value for key, value in table.items()}
        own = type(self)().updated(values).with_paths(lambda each: file.parent / each)
        return self.updated({key: getattr(own, key) for key in values})

    def with_paths(self, change: Callable[[Path], Path | str]) -> Self:
        """With each option that names a file or a folder changed."""
        changed: dict[str, Any] = {}
        for each in fields(self):
            value, kind = getattr(self, each.name), each.metadata["metavar"]
            if value and (kind in ("FILE", "DIR") or (kind in ("BOARD", "NAME|FILE") and names_a_file(value))):
                changed[each.name] = change(Path(value)) if each.type != Several else [change(Path(v)) for v in value]
        return replace(self, **changed)

    def of_group(self, *groups: Group) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self) if each.metadata["group"] in groups}


def parse_bytes(size: int | str | None) -> int | None:
    """K is 1,024 bytes and M is 1,024 K, as in linker scripts."""
    if size is None:
        return None
    if not (
        match := re.fullmatch(
            r"(\d{1,15}(?:\.\d+)?) *(?:([KM])I?)?B?", re.sub(r"_|,(?=\d{3})", "", str(size).strip().upper())
        )
    ):
        raise InputError(f"{size!r} is not a size. Write bytes, or a number with K or M, such as 24K.")
    return int(float(match[1]) * {None: 1, "K": 1 << 10, "M": 1 << 20}[match[2]])


def names_a_file(text: str) -> bool:
    """Where an option takes either a file or the name of something built in."""
    return bool(re.search(r"[./\\]", text))


def by_name(settings: Several) -> dict[str, str]:
    """Each `NAME=VALUE` by its name, and a bare `VALUE` under ""."""
    return {name: value.strip() for name, _, value in (setting.rpartition("=") for setting in settings)}


def _as_flag_text(value: Any, hint: Any) -> Any:
    """Python and TOML have more natural forms than a command line: paths, lists of numbers, and tables by name."""
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if hint == float | None and type(value) is int and abs(value) < 2**63:
        return float(value)
    if hint != Several or isinstance(value, bool):
        return value
    if isinstance(value, Mapping):
        return tuple(f"{name}={text}" for name, each in value.items() for text in _as_flag_text([each], hint))
    items = value if isinstance(value, list | tuple) else [value]
    if items and all(isinstance(item, int | float) for item in items):
        items = [items]
    return tuple(",".join(map(str, item)) if isinstance(item, list | tuple) else str(item) for item in items)


def _check_type(name: str, value: Any, hint: Any) -> None:
    if not isinstance(value, tuple if hint == Several else hint) or isinstance(value, bool) != (hint is bool):
        raise InputError(f"The option {name!r} must be {_KINDS.get(hint, 'a string')}, not {reprlib.repr(value)}.")
    if any("\0" in text for text in (value if hint == Several else [value]) if isinstance(text, str)):
        raise InputError(f"The option {name!r} holds a null character.")
