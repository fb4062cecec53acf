"""Builds many trials into one program, since a C compiler's time goes on kernels that most of them have in common."""

import re
import struct
import tempfile
from io import BytesIO
from pathlib import Path

from aotc.device.firmware import link_image
from aotc.device.image import Image
from aotc.device.meter import Meter
from aotc.device.process import attempt_tool, excerpt
from aotc.device.qemu import qemu_command
from aotc.device.templates import TEMPLATES
from aotc.device.toolchain import STRICT_C, find_toolchain
from aotc.errors import ToolError
from aotc.kernels.code import templates_in
from aotc.targets.boards import stand_in
from aotc.targets.cores import Architecture
from tests.support.running import array_of, describe_difference

_PLATFORM = TEMPLATES / "batch"
_FUNCTION = re.compile(
    r"^(?:[A-Z0-9_]+_(?:KERNEL|ASSEMBLY)|static) [^\n=]*?(\w+)\(.*?^}$|^typedef struct {$.*?^} (\w+);$", re.M | re.S
)


def run_bundle(trials, target, cc=None, cflags="", vlen=None):
    """What is wrong with each trial that fails, by its seed."""
    # The measured stack is the deepest so far, so it holds each model to its own bound if those only rise.
    trials, faults = sorted(trials, key=lambda trial: trial.built.signature.memory.stack), {}
    with tempfile.TemporaryDirectory(prefix="aotc-") as directory:
        bundle = _Bundle(trials, target, Path(directory), vlen)
        try:
            bundle.build(find_toolchain(target, cc, cflags))
        except ToolError as error:
            culprits = [trial for trial in trials if re.search(rf"{trial.name}\.c:\d+:\d+: error", str(error))]
            if not culprits:
                raise
            rest = [trial for trial in trials if trial not in culprits]
            faults = run_bundle(rest, target, cc, cflags, vlen) if rest else {}
            return faults | {trial.seed: str(error) for trial in culprits}
        for trial in bundle.suspects():
            faults |= bundle.run([trial])
    return faults


class _Bundle:
    def __init__(self, trials, target, work, vlen):
        self.trials, self.target, self.work, self.vlen = trials, target, work, vlen
        self.is_native = target.architecture is Architecture.HOST

    def build(self, toolchain):
        seen, work = {}, self.work
        for trial in self.trials:
            for name, text in trial.built.fit.emitter.files.items():
                (work / name).write_text(self._sharing(text, trial, seen) if name == f"{trial.name}.c" else text)
        signatures = [trial.built.signature for trial in self.trials]
        (main := work / "bundle.c").write_text(
            templates_in(Path(__file__).parent)
            .get_template("bundle.c.j2")
            .render(
                signatures=signatures,
                is_native=self.is_native,
                largest_input=max(port.nbytes for each in signatures for port in each.inputs),
                largest_memory=max(max(each.memory.arena, each.memory.state) for each in signatures),
            )
        )
        objects = toolchain.compile([main], work, [*STRICT_C, f"-I{_PLATFORM}"])
        if self.is_native:
            self.program = toolchain.link([_PLATFORM / "native.c", *objects], work / "bundle.exe")
        else:
            support = [_PLATFORM / "semihosted.c", _PLATFORM / "checked_call.S"]
            self.program = link_image(stand_in(self.target), toolchain, objects, support, work, [])

    def _sharing(self, text, trial, seen):
        """A definition that an earlier model has word for word becomes another name for that one."""
        name, offset_type = trial.name, re.search(r"_OFFSET (\w+)", text)[1]
        finds_rows = "~tensor->pitch" in text, f"{name}_ring" in text  # the forms of the inline function for that
        unbuilt = f"#if {'' if self.is_native else '!'}{name.upper()}_TUNED"

        def share(match):
            defined = match[1] or match[2]
            anonymous = re.sub(rf"\b{name}_", "@", match[0], flags=re.IGNORECASE)
            if "@ASSEMBLY" in anonymous:  # its name has a hash of its code, which a board only places
                anonymous = defined.removeprefix(name)
            first = seen.setdefault((anonymous, offset_type, finds_rows), defined)
            return match[0] if first == defined else f"#define {defined} {first}"

        sections = re.split(r"(?m)^(?=#if !?\w+_TUNED$|#ifndef \w+_YIELD$)", text)  # the preamble ends at the yield
        return "".join(each if each.startswith(unbuilt) else _FUNCTION.sub(share, each) for each in sections)

    def suspects(self):
        """A crash or a deep stack is also laid to the innocent, so each of these has to run again alone."""
        faults = self.run(self.trials)
        return [trial for trial in self.trials if trial.seed in faults]

    def run(self, trials):
        jobs = [
            struct.pack("<II", self.trials.index(trial), len(trial.runs))
            + b"".join(array.tobytes() for inputs, _ in trial.runs for array in inputs)
            for trial in trials
        ]
        (self.work / "inputs").write_bytes(b"".join(jobs) + bytes(8))
        command, meter = [self.program], None
        if not self.is_native:
            command = [*qemu_command(stand_in(self.target), self.program, self.vlen), "-serial", "none", "-semihosting"]
        if self.target.architecture is Architecture.RISCV:  # QEMU lets misaligned accesses pass, and the meter does not
            meter = Meter(self.target, Image.read(self.program), self.work)
            command += meter.qemu_arguments()
        try:
            done = attempt_tool(command, directory=self.work, seconds=60 + 10 * len(trials))
        except ToolError as error:
            return {trial.seed: str(error) for trial in trials}
        if done.returncode:
            return {trial.seed: excerpt(done.stdout) or "a trap: undefined behaviour, or a crash" for trial in trials}
        outputs, readings = BytesIO((self.work / "outputs").read_bytes()), iter(meter.readings() if meter else ())
        verdicts = {trial.seed: list(_faults(trial, outputs, meter and readings)) for trial in trials}
        return {seed: faults[0] for seed, faults in verdicts.items() if faults}


def _faults(trial, outputs, readings):
    signature, graph = trial.built.signature, trial.built.graph
    for run, (inputs, expected) in enumerate(trial.runs):
        ports = graph.outputs | {f"kept input {i}": x for i, x in enumerate(graph.inputs) if signature.keeps_inputs}
        for (name, tensor), array in zip(ports.items(), [*expected, *inputs], strict=False):
            got = array_of(outputs.read(tensor.type.nbytes), tensor)
            if difference := describe_difference(got, array):
                yield f"run {run}, {name}: {difference}"
        if (stack := struct.unpack("<I", outputs.read(4))[0]) > signature.memory.stack:
            yield f"the stack took {stack} bytes, and the header says {signature.memory.stack}"
        if readings and next(readings).misaligned:
            yield "a misaligned access"
