"""The gate for a change to a model: right outputs, accurate, within limits, and no worse than a saved baseline."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from aotc.api.baselines import Measurement, read_baseline, require_comparable, write_baseline
from aotc.api.devices import board_of, case_bytes, firmware_of
from aotc.api.profiling import Profile, profile_build, standing_counter, total_stalls
from aotc.api.verifying import Verification, choose_cases, verify_build
from aotc.compiler.pipeline import Build, Model, build
from aotc.data import Data
from aotc.device import connect
from aotc.device.image import Image
from aotc.device.process import scratch_directory
from aotc.errors import InputError
from aotc.ir import Array
from aotc.options import Options, parse_bytes
from aotc.progress import Progress
from aotc.targets.boards import stand_in_for

DEFAULT_GROWTH = 0.02


@dataclass(frozen=True)
class Check:
    """True if the model passed."""

    verification: Verification
    measurement: Measurement | None  # None after a mismatch
    baseline: Measurement | None
    failures: dict[
        str, str
    ]  # why, for each of flash, ram and cycles that is too large, and for an accuracy that is too low

    def __bool__(self) -> bool:
        return bool(self.verification) and not self.failures


def check(
    model: Model,
    data: Data | None = None,
    options: Options | None = None,
    *,
    labels: Path | str | Array | None = None,
    cases: int | None = None,
    max_flash: int | str | None = None,
    max_ram: int | str | None = None,
    max_cycles: int | None = None,
    min_accuracy: float | None = None,
    baseline: Path | str | None = None,
    max_growth: float = DEFAULT_GROWTH,
    save_baseline: Path | str | None = None,
    progress: Progress | None = None,
    **overrides: Any,
) -> Check:
    """Builds, verifies and measures. Only a model that passes is saved.

    `min_accuracy` is a share of the labelled cases. `max_growth` is a share of the baseline's figures, and also how
    much of its accuracy may be lost.
    """
    limits = {"flash": parse_bytes(max_flash), "ram": parse_bytes(max_ram), "cycles": max_cycles}
    if not max_growth >= 0:
        raise InputError(f"The allowed growth must not be negative, and is {max_growth}.")
    if min_accuracy is not None and not 0 <= min_accuracy <= 1:
        raise InputError(f"The least accuracy must be from 0% to 100%, and is {100 * min_accuracy:g}%.")
    earlier = None if baseline is None else read_baseline(Path(baseline))
    built = build(model, (options or Options()).updated(overrides), progress)
    chosen = choose_cases(built, data, labels, cases)
    if min_accuracy is not None and chosen.labels is None:
        cure = "Give --input an .npz file with an array named labels or a subfolder for each class, or add --labels."
        raise InputError(" ".join(["--min-accuracy needs labelled cases.", *chosen.warnings, cure]))
    verification = verify_build(built, chosen, count=cases, progress=progress)
    if not verification:
        return Check(verification, None, earlier, {})

    # The board has just been flashed, if that was asked for.
    profile = profile_build(replace(built, options=replace(built.options, flash=False)), case_bytes(chosen, 0))
    if not profile.total and built.signature.steps:
        if max_cycles is not None or (earlier.cycles if earlier else save_baseline is not None):
            raise standing_counter(profile.place)
        verification = replace(verification, notes=(*verification.notes, "The board's counter stands still."))
    now = _measured(built, verification, profile)
    if earlier and baseline:
        require_comparable(earlier, now, baseline)
    failures = dict(_failures(now, limits, earlier, max_growth))
    if shortfall := _shortfall(now, min_accuracy, earlier, max_growth):
        failures["accuracy"] = shortfall
    if save_baseline is not None and not failures:
        write_baseline(Path(save_baseline), now)
    return Check(verification, now, earlier, failures)


def _measured(built: Build, verification: Verification, profile: Profile) -> Measurement:
    flash, static_ram = _linked_sizes(built)
    return Measurement(
        board=board_of(built.options).name,
        flash=flash,
        ram=static_ram + (verification.stack_bytes or built.signature.memory.stack),
        cycles=profile.total,
        unit=profile.unit,
        layers=profile.layers,
        input_elements=tuple(port.elements for port in built.signature.inputs),
        output_elements=tuple(port.elements for port in built.signature.outputs),
        accuracy=verification.accuracy,
    )


def _linked_sizes(built: Build) -> tuple[int, int]:
    """Of the user's image, or else of aotc's for the board itself, even if an emulator stood in for that."""
    board, firmware = board_of(built.options), firmware_of(built)
    used = firmware.model.memories_on(board)
    needs_driver = not board.all_memories[built.settings.places.weights_memory].mapped
    with scratch_directory() as work:
        linkable = board if board.is_bare_metal and board.port and not needs_driver else stand_in_for(board, used)
        image = Image.read(Path(built.options.elf or connect.build(firmware, linkable, work)[0]))
    return image.flash_bytes - firmware.external_bytes, image.ram_bytes


def _failures(
    now: Measurement, limits: dict[str, int | None], earlier: Measurement | None, max_growth: float
) -> Iterator[tuple[str, str]]:
    for metric, limit in limits.items():
        value, unit = (
            getattr(now, metric),
            now.unit if metric == "cycles" else f"bytes of {metric.replace('ram', 'RAM')}",
        )
        # An older baseline may not have counted stalls.
        uncounted = metric == "cycles" and earlier and total_stalls(earlier.layers) is None and total_stalls(now.layers)
        if limit is not None and value > limit:
            yield metric, f"{value:,} {unit} is over the limit of {limit:,}."
        elif earlier and value - (uncounted or 0) > (before := getattr(earlier, metric)) * (1 + max_growth):
            yield metric, f"{value:,} {unit} is more than {100 * max_growth:g}% over the baseline's {before:,}."


def _shortfall(now: Measurement, least: float | None, earlier: Measurement | None, max_loss: float) -> str | None:
    if now.accuracy is None:
        return None
    if least is not None and now.accuracy < least:
        return f"An accuracy of {now.accuracy:.2%} is under the limit of {100 * least:g}%."
    if earlier and (before := earlier.accuracy) and now.accuracy < before * (1 - max_loss):
        return f"An accuracy of {now.accuracy:.2%} is more than {100 * max_loss:g}% under the baseline's {before:.2%}."
    return None
