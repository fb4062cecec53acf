"""What the device side knows of a compiled model."""

from collections.abc import Sequence
from dataclasses import dataclass

Case = Sequence[bytes]  # the bytes of each input, or of each output, of one inference


@dataclass(frozen=True)
class Interface:
    """The outline of the C API that `name`.h declares."""

    name: str
    input_bytes: tuple[int, ...]
    output_bytes: tuple[int, ...]
    stateful: bool = False

    @property
    def macro(self) -> str:
        return self.name.upper()
