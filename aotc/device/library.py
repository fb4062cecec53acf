"""Lays a model's sources out as a library that an existing project can take in."""

import json
from collections.abc import Mapping

from aotc.device.firmware import agent_files
from aotc.device.model import Interface
from aotc.device.templates import render
from aotc.formats import LibraryFormat
from aotc.targets.cores import TARGETS, Architecture, Target


def library_files(
    format: LibraryFormat, model: Interface, files: Mapping[str, str], target: Target, *, agent: bool = False
) -> dict[str, str]:
    """`files` in this format's layout, with its manifest and, if asked for, the agent."""
    files = {**files, **(agent_files([model]) if agent else {})}
    name, description = model.name, f"The model {model.name}, compiled by aotc for {target.name}."
    sources = sorted(file for file in files if file.endswith(".c"))
    under_src = {f"src/{file}": text for file, text in files.items()}

    def manifest(template: str) -> str:
        values = {"name": name, "description": description, "architectures": _arduino_architectures(target)}
        return render(f"library/{template}", model=model, sources=sources, **values)

    match format:
        case LibraryFormat.C:
            return files
        case LibraryFormat.PLATFORMIO:
            return under_src | {"library.json": platformio_manifest(name, description)}
        case LibraryFormat.ARDUINO:
            example = {f"examples/run_{name}/run_{name}.ino": manifest("example.ino")}
            return under_src | example | {"library.properties": manifest("library.properties")}
        case LibraryFormat.CMAKE | LibraryFormat.ESP_IDF:
            return files | {"CMakeLists.txt": manifest(f"{format}.txt")}
        case LibraryFormat.ZEPHYR:
            return files | {"CMakeLists.txt": manifest("zephyr.txt"), "zephyr/module.yml": manifest("module.yml")}


def _arduino_architectures(target: Target) -> list[str]:
    """Portable C suits all that are 32-bit. A core that none is known to have gets those of its family."""
    is_portable = target.architecture is Architecture.HOST
    if target.arduino and not is_portable:
        return list(target.arduino)
    cores = (core for core in TARGETS.values() if is_portable or core.family is target.family)
    return sorted({name for core in cores for name in core.arduino})


def platformio_manifest(name: str, description: str, **build: object) -> str:
    manifest = {"name": name, "version": "1.0.0", "description": description, "frameworks": "*", "platforms": "*"}
    return json.dumps(manifest | ({"build": build} if build else {}), indent=2) + "\n"
