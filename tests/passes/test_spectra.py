import pytest

from aotc.passes.spectra import drop_energy_masks
from tests.support.passes import graph_of


def masked(start=2, length=5, before="0, 0", after="0, 0", via="int32"):
    """The energy of bins 2 to 6, as TFLite Micro's preprocessor has it."""
    return graph_of(f"""
        input %x: int16[18]
        const %before: {via}[{before.count(",") + 1}] = [{before}]
        const %after: {via}[{after.count(",") + 1}] = [{after}]
        %energies = energy(%x, start=2, end=7)
        %signed = cast(%energies, dtype={via})
        %cut = slice(%signed, starts=({start},), shape=({length},))
        %joined = concat(%before, %cut, %after)
        %y = cast(%joined, dtype=uint32)
        output %y""")


def test_zeros_in_the_place_of_zeros_are_dropped():
    assert [node.op.name for node in drop_energy_masks(masked()).nodes] == ["energy"]


@pytest.mark.parametrize(
    "change",
    [{"start": 1}, {"length": 4, "after": "0, 0, 0"}, {"before": "0, 1"}, {"after": "0"}, {"via": "int16"}],
    ids=["moved", "cut short", "not zeros", "fewer bins", "narrowed"],
)
def test_a_mask_that_changes_something_stays(change):
    assert len(drop_energy_masks(masked(**change)).nodes) == 5
