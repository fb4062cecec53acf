"""Builds a model as an image, which replaces another in the field while the firmware stays as it is."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from aotc.api.devices import firmware_of, outline_of
from aotc.compiler.generated import write_generated
from aotc.compiler.pipeline import Model, build
from aotc.compiler.placing import places_of
from aotc.device.process import scratch_directory
from aotc.device.slots.format import ImageHeader
from aotc.device.slots.linking import checker_files, image_of, interface_file, link_model, parse_slot
from aotc.errors import InputError
from aotc.options import Options
from aotc.progress import Progress
from aotc.saving import save_bytes
from aotc.targets.boards import find_board
from aotc.targets.places import MAIN_FLASH


@dataclass(frozen=True)
class Imaged:
    files: tuple[Path, ...]  # the image first
    header: ImageHeader
    notes: tuple[str, ...]


def image(
    model: Model,
    output: Path | str,
    options: Options | None = None,
    *,
    slot: str,
    model_version: int = 0,
    progress: Progress | None = None,
    **overrides: Any,
) -> Imaged:
    """Writes NAME_ADDRESS.img into `output`, and the C with which firmware checks and calls it.

    `slot` is an address and a size, such as "0x08040000:128K". Other keywords override fields of `options`.
    """
    options, region, directory = (options or Options()).updated(overrides), parse_slot(slot), Path(output)
    _require_one_place(options)
    built = build(model, options, progress, is_image=True)
    outline = outline_of(built)
    with scratch_directory() as work:
        result = image_of(link_model(firmware_of(built), outline, built.target, region, model_version, work), region)
    sources = checker_files() | interface_file(options.name, outline, built.target)
    written = write_generated(directory, sources, owner=f"{options.name}-image")
    save_bytes(path := directory / f"{options.name}_{region.origin:08x}.img", result.contents)
    return Imaged((path, *(directory / name for name in sources)), result.header, built.notes + written.notes)


def _require_one_place(options: Options) -> None:
    places = places_of(options, find_board(options.board) if options.board else None)
    if places.arenas:
        raise InputError("An image's header describes one arena. Leave out --arenas, or link the model in.")
    if {places.weights_memory, places.kernels_memory} != {MAIN_FLASH}:
        raise InputError(
            "An image keeps its code and weights together in its slot, which may be in any mapped flash. "
            "Leave out --weights-section and --kernels-section."
        )
    if places.fetches:
        raise InputError(
            "An image cannot call the firmware's driver to fetch its weights. Leave out --fetch-weights, and give it "
            "a slot in mapped flash."
        )
