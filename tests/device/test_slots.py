"""One firmware, and the images that come to its slots."""

import json
import re
import struct
import subprocess
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import aotc
from aotc import builder as b
from aotc.api.devices import firmware_of, outline_of
from aotc.compiler.pipeline import build
from aotc.device.firmware import link_image
from aotc.device.image import Image
from aotc.device.meter import Meter
from aotc.device.process import run_tool
from aotc.device.qemu import qemu_command
from aotc.device.slots.format import HEADER_FIELDS, ModelImage, sealed
from aotc.device.slots.linking import checker_files, image_of, interface_file, link_model, parse_slot
from aotc.device.templates import TEMPLATES, write_files
from aotc.device.toolchain import STRICT_C, find_toolchain
from aotc.ir import State, Tensor
from aotc.kernels.footprints import arrays_of
from aotc.ops.binary import Add
from aotc.ops.reference import Reference
from aotc.options import Options
from aotc.targets.boards import stand_in
from aotc.targets.cores import find_target
from aotc.targets.memories import Region
from tests.support.commands import aotc_command, saved
from tests.support.fuzz import fuzz, mutate
from tests.support.graphs import Network, random_inputs
from tests.support.handwritten import require_tools_for
from tests.support.running import SANITIZERS, run_emitted

HERE = Path(__file__).parent
SLOT_BYTES, RUNS = 0x8000, 3
OK, ERASED, TORN, DAMAGED, FORMAT, CORE, ABI, ADDRESS, INTERFACE, RAM = range(10)


@cache
def trained(seed, has_state=False, size=8):
    """Each seed has other weights, scales and widths."""
    net, plain = Network(np.random.default_rng(seed)), {"strides": (1, 1), "dilations": (1, 1), "padding": "same"}
    x = net.conv(net.input((1, size, size, 4)), 8 + 4 * seed, (3, 3), **plain)
    y = net.conv(x, 1, (3, 3), **plain)
    if not has_state:
        return net.finish(y)
    total = Tensor("total", y.type)
    result = net.builder.add(Add(scale=y.type.scale, zero_point=y.type.zero_point), y, total)
    return net.builder.finish({"y": result}, [State(total, result, np.full(y.shape, y.type.zero_point, np.int8))])


class Device:
    def __init__(self, core, folder):
        self.target, self.folder = find_target(core), folder
        require_tools_for(self.target)
        self.board = stand_in(self.target)
        self.slots = [Region(self.board.flash.origin + 0x20000 + i * SLOT_BYTES, SLOT_BYTES) for i in range(2)]
        outline, toolchain = outline_of(self.built(trained(0))), find_toolchain(self.target)
        write_files(folder, checker_files() | interface_file("net", outline, self.target))
        (checker,) = toolchain.compile([folder / "aotc_image.c"], folder, STRICT_C)
        self.checker_bytes = Image.read(checker).flash_bytes
        sources = [
            HERE / "slot_firmware.c",
            *(TEMPLATES / "batch" / name for name in ("semihosted.c", "checked_call.S")),
        ]
        flags = [f"-I{TEMPLATES / 'batch'}", f"-DFIRST_SLOT={self.slots[0].origin}u", f"-DSLOT_BYTES={SLOT_BYTES}"]
        self.firmware = link_image(self.board, toolchain, [checker], sources, folder, [*flags, f"-DRUNS={RUNS}"])

    def built(self, graph, **options):
        return build(graph, aotc.Options(**{"target": self.target.name, "name": "net"} | options))

    def link(self, built, slot, version):
        work = self.folder / f"slot{slot}"
        linked = link_model(firmware_of(built), outline_of(built), built.target, self.slots[slot], version, work)
        return linked, image_of(linked, self.slots[slot]).contents

    def boot(self, *contents, inputs=(), meter=None):
        """The slots' statuses, the version that ran, and what it gave."""
        (self.folder / "inputs").write_bytes(b"".join(each[0].tobytes() for each in inputs) or bytes(4096))
        command = [*qemu_command(self.board, self.firmware), "-serial", "none", "-semihosting"]
        for index, (slot, data) in enumerate(zip(self.slots, contents, strict=True)):
            (self.folder / f"flash{index}").write_bytes(data.ljust(SLOT_BYTES, b"\xff"))
            command += ["-device", f"loader,file=flash{index},addr={slot.origin},force-raw=on"]
        run_tool(command + (meter.qemu_arguments() if meter else []), directory=self.folder)
        report = (self.folder / "outputs").read_bytes()
        return tuple(report[:2]), report[2], report[3:]


@pytest.fixture(scope="module")
def device_for(tmp_path_factory):
    return cache(lambda core: Device(core, tmp_path_factory.mktemp(core)))


@pytest.mark.parametrize("has_state", [False, True])
@pytest.mark.parametrize("core", ["cortex-m0plus", "cortex-m4", "rv32imc"])
def test_one_firmware_runs_each_model_that_comes_at_the_speed_of_a_linked_one(device_for, core, has_state):
    device, flash = device_for(core), [b"", b""]
    assert device.checker_bytes < 1024
    for slot, graph in enumerate([trained(1, has_state), trained(2, has_state)]):
        built = device.built(graph)
        linked, flash[slot] = device.link(built, slot, version=slot + 1)
        inputs, reference = [random_inputs(np.random.default_rng(run), graph) for run in range(RUNS)], Reference(graph)
        meter = Meter(device.target, Image.read(device.firmware), device.folder, linked)
        statuses, version, results = device.boot(*flash, inputs=inputs, meter=meter)
        assert (statuses, version) == ((OK, OK if slot else ERASED), slot + 1)
        scale = struct.pack("<f", built.signature.outputs[0].scale)
        assert results == scale + b"".join(reference.run(each)[0].tobytes() for each in inputs)
        cycles = run_emitted(built.fit.emitter, inputs, metered=True, stepped=False).profile.cycles
        assert np.mean([each.cycles for each in meter.readings()]) == pytest.approx(cycles, rel=0.01)


def with_field(contents, name, value):
    at = 4 * [field[0] for field in HEADER_FIELDS].index(name)
    return sealed(contents[:at] + struct.pack("<I", value) + contents[at + 4 : -4])


def test_each_kind_of_bad_image_is_refused_and_the_other_slot_runs(device_for):
    device = device_for("cortex-m4-nofp")

    def update(graph=None, slot=1, **options):
        return device.link(device.built(graph or trained(1), **options), slot, version=2)[1]

    old, new = device.link(device.built(trained(0)), 0, version=1)[1], update()
    assert device.boot(old, new)[:2] == ((OK, OK), 2)
    faults = [
        (ERASED, b""),
        (ERASED, bytes(SLOT_BYTES)),
        *((TORN, new[:length]) for length in (4, 6, 100, len(new) // 2, len(new) - 4)),
        (TORN, b"\xff" * 4 + new[4:]),
        (DAMAGED, new[:900] + bytes([new[900] ^ 1]) + new[901:]),
        (DAMAGED, b"junk" * 100),
        (FORMAT, with_field(new, "format_version", 2)),
        (CORE, update(target="cortex-m3")),
        (ABI, update(cflags="-mfloat-abi=softfp -mfpu=fpv4-sp-d16")),
        (ADDRESS, update(slot=0)),
        (INTERFACE, update(trained(1, size=7))),
        (INTERFACE, update(keep_input=True)),
        *((RAM, with_field(new, name, 8200)) for name in ("arena_bytes", "state_bytes", "stack_bytes")),
    ]
    assert [device.boot(old, contents)[:2] for _, contents in faults] == [((OK, status), 1) for status, _ in faults]
    assert device.boot(b"", new[:100]) == ((ERASED, TORN), 0, b"")


@pytest.mark.soak
def test_the_checker_and_the_reader_survive_any_bytes_under_the_sanitizers(device_for):
    device = device_for("cortex-m0plus")
    sound = device.link(device.built(trained(0)), 0, version=1)[1]
    sources, toolchain = [HERE / "slot_checker.c", device.folder / "aotc_image.c"], find_toolchain(find_target("host"))
    program = toolchain.link(sources, device.folder / "checker", [f"-I{device.folder}", *SANITIZERS.split()])

    def spoil(rng, seed):
        """Most get a new checksum, so that they reach what lies behind that check."""
        mutant = mutate(rng, seed[:48]) + seed[48:] if rng.random() < 0.5 else mutate(rng, seed[:200]) + seed[200:]
        return sealed(mutant[:-4]) if rng.random() < 0.7 else mutate(rng, mutant)

    with subprocess.Popen([program], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as checker:

        def attempt(contents):
            checker.stdin.write(struct.pack("<I", len(contents)) + contents)
            reason = checker.stdout.readline().decode().strip()
            assert reason, "the checker died"
            assert reason in ("erased", "torn", "damaged") or is_whole(contents)
            return reason

        outcomes = fuzz(attempt, [sound], 1500, mutate=spoil)
        fuzz(ModelImage.parse, [sound], 1500, mutate=spoil)
        checker.stdin.close()
    assert checker.returncode == 0
    assert outcomes.keys() >= {"torn", "damaged", "of another format", "for another core", "for another ABI"}


def is_whole(contents):
    image = contents[: int.from_bytes(contents[4:8], "little")]
    return image == sealed(image[:-4])


def test_the_interface_is_the_same_in_every_release():
    assert outline_of(build(trained(0), aotc.Options(target="cortex-m4"))).interface == 0x7FE8428A


def test_outputs_of_one_kind_are_told_apart_by_name():
    def interface(*names):
        x = b.input("x", (1, 4), "float32")
        graph = b.model(dict(zip(names, [b.clamp(x, low=0, high=1), b.clamp(x, low=1, high=2)], strict=False)))
        return outline_of(build(graph, aotc.Options(target="host"))).interface

    assert interface("a", "b") != interface("b", "a")
    assert interface("a") == interface("b")


def imaged(graph, folder, *options, slot="0x40000:64K"):
    model = saved(graph, folder / "model.aotc")
    return model, aotc_command("image", model, "--name", "net", "--slot", slot, "-o", folder, *options)


def with_softmax():
    """It calls the C library."""
    return b.model(b.softmax(b.input("x", (2, 10), "float32")))


@pytest.mark.parametrize(
    ("graph", "slot", "options", "place"),
    [
        (trained(1, True), "0x60040000:64K", ["-t", "cortex-m55"], "QEMU"),
        (trained(1), "0x08040000:0x10000", ["-t", "cortex-m4", "--stream-input"], "unicorn"),
        (trained(1), "0x42100000:1M", ["-t", "rv32imc", "--cc", "clang"], "unicorn"),
        (with_softmax(), "0x40000:64K", ["-t", "cortex-m0plus"], "QEMU"),
        (with_softmax(), "0x80040000:64K", ["-t", "rv32imc"], "QEMU"),
        (with_softmax(), "0x40000:64K", ["-t", "cortex-m4", "--cc", "clang"], "QEMU"),
    ],
)
def test_verify_runs_the_file_at_its_own_address(graph, slot, options, place, tmp_path):
    require_tools_for(find_target(options[1]))
    model, made = imaged(graph, tmp_path, *options, slot=slot)
    assert made.status == 0, made.stderr
    proof = aotc_command("verify", model, "--image", *tmp_path.glob("*.img"), *options[2:])
    assert proof.status == 0 and place in proof.stdout and "from the image" in proof.stdout, proof


def test_inspect_reads_an_image_and_verify_finds_a_wrong_weight_in_it(tmp_path):
    require_tools_for(find_target("cortex-m4"))
    model, _ = imaged(trained(1), tmp_path, "-t", "cortex-m4", "--model-version", 7)
    path, tensor = tmp_path / "net_00040000.img", trained(1).inputs[0].type
    shown = json.loads(aotc_command("inspect", path, "--json").stdout)
    assert (shown["image"]["model_version"], shown["target"], shown["image"]["address"]) == (7, "cortex-m4", 0x40000)
    assert [shown["inputs"][0][key] for key in ("shape", "scale")] == [list(tensor.shape), np.float32(tensor.scale)]
    assert "Version 7" in aotc_command("inspect", path).stdout
    assert "--image FILE" in aotc_command("verify", path, "-t", "cortex-m4").stderr
    assert "another model" in aotc_command("verify", saved(trained(2), tmp_path / "b.aotc"), "--image", path).stderr

    contents = bytearray(path.read_bytes())
    choices = build(trained(1), Options(target="cortex-m4"), is_image=True).program.lowered.choices
    arrays = (data.tobytes() for each in choices for _, data in arrays_of(each.best.emitted.parameters))
    middle = contents.index(weights := max(arrays, key=len)) + len(weights) // 2
    contents[middle : middle + 40] = bytes(range(40))
    path.write_bytes(contents)
    assert "checksum is wrong" in aotc_command("verify", model, "--image", path).stderr
    path.write_bytes(contents[:500])
    assert "cut short" in aotc_command("inspect", path).stderr
    path.write_bytes(sealed(bytes(contents[:-4])))
    assert aotc_command("verify", model, "--image", path, "--save-input", tmp_path / "bad.npz").status == 1


@pytest.mark.parametrize(
    ("slot", "options", "status", "message"),
    [
        ("0x40000:1K", [], 3, "the slot has 1,024"),
        ("0x40000", [], 2, "its address and its size"),
        ("0x40002:64K", [], 2, "multiple of 4"),
        ("0xffff0000:1M", [], 2, "32-bit memory map"),
        ("0x40000:64K", ["--model-version", "-1"], 2, "version must be"),
        ("0x40000:64K", ["-t", "host"], 2, "microcontroller"),
    ],
)
def test_what_cannot_be_an_image_is_refused(slot, options, status, message, tmp_path):
    require_tools_for(find_target("cortex-m4"))
    _, outcome = imaged(trained(1), tmp_path, "-t", "cortex-m4", *options, slot=slot)
    assert outcome.status == status and message in outcome.stderr and not list(tmp_path.glob("*.img"))


def test_a_variable_in_an_image_is_refused(device_for, tmp_path):
    built = device_for("cortex-m4").built(trained(1))
    firmware, counting = firmware_of(built), "int calls;\n#define NET_YIELD() calls++\n"
    firmware = replace(firmware, files={**firmware.files, "net.c": counting + firmware.files["net.c"]})
    with pytest.raises(aotc.InputError, match="has variables: calls"):
        link_model(firmware, outline_of(built), built.target, parse_slot("0x40000:64K"), 1, tmp_path)


def test_the_manuals_firmware_builds(device_for):
    device = device_for("cortex-m4")
    (code,) = re.findall(r"```c\n(.*?)```", (HERE.parents[1] / "docs" / "updates.md").read_text(), re.DOTALL)
    (result,) = find_toolchain(device.target).compile(
        write_files(device.folder, {"app.c": code}), device.folder, STRICT_C
    )
    assert {"load_model", "first_score"} <= Image.read(result).symbols.keys()
