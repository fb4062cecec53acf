"""The way through the compiler, from a model to the text of its files."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, update_wrapper
from pathlib import Path

import aotc
from aotc.compiler.features import sample_rate
from aotc.compiler.fitting import Fit, fit
from aotc.compiler.hopping import fit_reuse, hop_notes
from aotc.compiler.importing import Model, import_fully
from aotc.compiler.insight import describe_float_layers, describe_transposes, dump_graphs
from aotc.compiler.placing import place_notes, places_of
from aotc.compiler.provenance import source_sha256
from aotc.compiler.savings import limit_notes, pruning_notes
from aotc.emit_c.bindings import binding_files, binding_notes
from aotc.emit_c.ports import Ports
from aotc.emit_c.program import Program
from aotc.emit_c.signature import Signature, manifest
from aotc.emit_c.source import Settings
from aotc.errors import InputError
from aotc.frontend.limits import check_limits
from aotc.ir import Graph, verify
from aotc.ops.loop import from_inside
from aotc.options import Group, Options
from aotc.passes.attention import fold_into_products, order_by_token
from aotc.passes.broadcasts import defer_broadcasts
from aotc.passes.channels import prune_channels, settle_constant_channels
from aotc.passes.floats import fold_float_tails, lower_float_layers
from aotc.passes.folding import fold_constants, remove_dead_code
from aotc.passes.fusion import fuse_padding, fuse_tails
from aotc.passes.gathers import simplify_gathers
from aotc.passes.layout import convert_layout, fuse_edge_transposes
from aotc.passes.legalize import copy_states_that_are_results, split_batches
from aotc.passes.loops import hoist_products, open_loops, straighten_loops, trim_loops
from aotc.passes.lstms import expand_lstms
from aotc.passes.misquantized import describe_misquantized_layers
from aotc.passes.narrow import fold_narrow_images
from aotc.passes.pools import hoist_max_pools, separate_max_pools
from aotc.passes.sequences import unwrap_sequences
from aotc.passes.signed import make_signed
from aotc.passes.sliding import Reuse, expand_slides, find_slides, reuse_rows
from aotc.passes.spectra import drop_energy_masks, drop_frame_padding, find_energies, find_filter_banks
from aotc.passes.tables import tabulate
from aotc.passes.transposed import expand_transposed_convs
from aotc.progress import Progress
from aotc.quantize.calibration import Account
from aotc.targets.boards import find_board, shipped_names
from aotc.targets.cores import TARGETS, Target, find_target
from aotc.targets.memories import Sections

__all__ = ["PASSES", "Build", "Model", "Pass", "build", "import_model", "resolve_target", "run_passes"]

Pass = Callable[[Graph], Graph]
_History = list[tuple[str, Graph]]
PASSES: tuple[Pass, ...] = (
    expand_lstms,
    open_loops,
    fold_constants,
    simplify_gathers,
    drop_frame_padding,
    drop_energy_masks,
    find_slides,
    lower_float_layers,
    find_filter_banks,
    defer_broadcasts,
    convert_layout,
    remove_dead_code,
    find_energies,
    unwrap_sequences,
    trim_loops,
    straighten_loops,
    hoist_products,
    fold_float_tails,
    make_signed,
    expand_transposed_convs,
    tabulate,
    order_by_token,
    fold_into_products,
    fuse_padding,
    fuse_tails,
    hoist_max_pools,
    separate_max_pools,
    settle_constant_channels,
    prune_channels,
    reuse_rows,
    expand_slides,
    fold_narrow_images,
    fuse_edge_transposes,
    split_batches,
    copy_states_that_are_results,
)
_REUSE = PASSES.index(reuse_rows)


@dataclass(frozen=True, eq=False)
class Build:
    options: Options
    target: Target
    history: Mapping[str, Graph]  # as imported, then after each pass
    source_sha256: str | None
    fit: Fit
    import_notes: tuple[str, ...]
    quantization: Account | None = None
    reuse: Reuse = Reuse.ALL

    @property
    def graph(self) -> Graph:
        """As imported: what the reference evaluates."""
        return self.history["import"]

    @cached_property
    def notes(self) -> tuple[str, ...]:
        """What was done to the model that its author would want to know."""
        return (
            *self.import_notes,
            *describe_misquantized_layers(self.graph),
            *describe_float_layers(self.program.graph, self.target),
            *(describe_transposes(self.program.graph) if self.options.explain_layout else ()),
            *(hop_notes(self._before_reuse, self.reuse, self.options.hop) if self.options.hop else ()),
            *pruning_notes(self.history[fuse_tails.__name__], self.history[PASSES[-1].__name__], self.fit),
            *limit_notes(self.fit),
            *place_notes(self.fit.emitter),
            *binding_notes(self.options.bindings, self.options.name),
        )

    @property
    def _before_reuse(self) -> Graph:
        return self.history[PASSES[_REUSE - 1].__name__]

    @property
    def program(self) -> Program:
        return self.fit.emitter.program

    @property
    def settings(self) -> Settings:
        return self.fit.emitter.settings

    @property
    def signature(self) -> Signature:
        return self.fit.emitter.signature

    @cached_property
    def files(self) -> dict[str, str]:
        provenance = {
            "source_sha256": self.source_sha256,
            "aotc_version": aotc.__version__,
            "options": self.options.with_paths(lambda path: path.name).of_group(Group.MODEL, Group.CODE, Group.MEMORY),
        }
        bindings = binding_files(self.options.bindings, self.signature, self.target)
        return self.fit.emitter.files | bindings | {f"{self.options.name}.json": manifest(self.signature, provenance)}


def resolve_target(options: Options) -> Target:
    if options.board is not None:
        target = find_board(options.board).target
        if options.target not in (None, target.name):
            raise InputError(f"The board {options.board} has a {target.name}, not a {options.target}. Give only one.")
        return target
    if options.target is None:
        raise InputError(f"Say which core to compile for with --target, or in aotc.toml: {', '.join(TARGETS)}.")
    if options.target in shipped_names():
        raise InputError(f"{options.target} is a board, not a core. Give it with --board.")
    return find_target(options.target)


def import_model(model: Model, options: Options) -> Graph:
    """The graph that defines the model's meaning under these options."""
    return import_fully(model, options).graph


def run_passes(graph: Graph, passes: Sequence[Pass], options: Options) -> Graph:
    return _history([("import", graph)], passes, options)[-1][1]


def _history(earlier: _History, passes: Sequence[Pass], options: Options) -> _History:
    """Goes on with the graph after each of these passes."""
    history, graph, checked = [*earlier], earlier[-1][1], None
    try:
        for apply in passes:
            graph = from_inside(apply, graph)
            history.append((apply.__name__, graph))
            if (parts := _parts(graph)) != checked:  # most passes find nothing to change
                verify(graph)
                check_limits(graph)  # a new layout has other rows, and a batch may unfold into many layers
                checked = parts
    finally:  # a dump is most wanted when a pass fails
        if options.dump_ir:
            dump_graphs(history, Path(options.dump_ir))
    return history


def _parts(graph: Graph) -> tuple[object, ...]:
    """Equal for graphs of the very same operators and tensors."""
    nodes = [(id(node.op), node.inputs, node.outputs) for node in graph.nodes]
    return graph.sources, graph.results, [id(state.initial) for state in graph.states], nodes


def build(model: Model, options: Options, progress: Progress | None = None, *, is_image: bool = False) -> Build:
    """An image stays in its slot: no start-up code copies any of it to RAM."""
    target, board = resolve_target(options), find_board(options.board) if options.board else None
    if board and is_image:
        board = replace(board, ram=replace(board.ram, sections=Sections()))
    places = places_of(options, board)
    imported = import_fully(model, options, progress)
    early = _history([("import", imported.graph)], PASSES[:_REUSE], options)
    sections = options.weights_section, options.kernels_section
    settings = Settings(options.name, target, *sections, sample_rate(options), board, places, Ports.of(early[-1][1]))
    digest = None if isinstance(model, Graph) else source_sha256(Path(model))
    histories: dict[Reuse, _History] = {}

    def fit_with(reuse: Reuse) -> Fit:
        reusing = update_wrapper(partial(reuse_rows, reuse=reuse), reuse_rows)
        histories[reuse] = _history(early, (reusing, *PASSES[_REUSE + 1 :]), options)
        return fit(histories[reuse][-1][1], settings, options)

    reuse, fitted = fit_reuse(early[-1][1], fit_with, options)
    if options.dump_ir and len(histories) > 1:
        dump_graphs(histories[reuse], Path(options.dump_ir))
    return Build(options, target, dict(histories[reuse]), digest, fitted, imported.notes, imported.quantization, reuse)
