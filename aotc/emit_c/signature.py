"""What a caller must know of a compiled model. The header, the bindings and NAME.json come from it."""

import json
from dataclasses import asdict, dataclass
from typing import Any

from aotc.emit_c.ports import Port
from aotc.emit_c.text import GENERATED_MARK

MANIFEST_VERSION = 1


@dataclass(frozen=True)
class Memory:
    """In bytes, for a build on the target's own core."""

    arena: int  # of both, if there are two
    state: int
    stack: int  # an upper bound for optimised builds
    constants: int
    code_estimate: int
    copied: int = 0  # of the code and the constants, which start-up copies to RAM
    slow_arena: int = 0  # none if there is one arena
    external: int = 0  # of the constants, which are in another flash than the code

    @property
    def fast_arena(self) -> int:
        return self.arena - self.slow_arena

    @property
    def ram(self) -> int:
        return self.arena + self.state + self.stack + self.copied

    @property
    def flash_estimate(self) -> int:
        return self.constants - self.external + self.code_estimate


@dataclass(frozen=True)
class Signature:
    name: str
    target: str
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    memory: Memory
    steps: int
    keeps_inputs: bool
    streams_input: bool
    build_id: int  # a hash of the emitted C, whatever its name
    sample_rate: int | None = None  # in hertz, if the first input is sound at a known rate
    fetches_weights: bool = False


def manifest(signature: Signature, provenance: dict[str, Any]) -> str:
    heading = {"comment": GENERATED_MARK, "format_version": MANIFEST_VERSION}
    return json.dumps(heading | asdict(signature) | provenance, indent=2) + "\n"
