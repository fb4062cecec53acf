"""The Cortex-M cores that the tables are not timed for, with memory that has no wait states.

Arm publishes no timings for the M7 or the M33. The figures follow LLVM's scheduling models of the M7 and the M85, and
the measurements of all three in jnk0le's pipeline notes, which prevail where the two differ. The cost of an indirect
jump and the cycles of a driver's instruction are estimates.
"""

from aotc.asm.tuning.decoding import Kind, Use
from aotc.asm.tuning.microarchitecture import Cost, Microarchitecture, Unit, alone

CORTEX_M7 = Microarchitecture(
    name="cortex-m7",
    costs={
        Kind.ALU: Cost(),
        Kind.SHIFTED: Cost(needs=Unit.SHIFTER),
        Kind.DSP: Cost(may_follow=False),
        Kind.EXTRACT: Cost(needs=Unit.SHIFTER, may_follow=False),
        Kind.SATURATE: Cost(2, Unit.SHIFTER, may_follow=False),
        Kind.MULTIPLY: Cost(2, Unit.MULTIPLIER),
        Kind.DIVIDE: alone(7),
        Kind.LOAD: Cost(),
        Kind.SHORT_LOAD: Cost(2),
        Kind.STORE: Cost(needs=Unit.STORE | Unit.MULTIPLIER),
        Kind.MULTIPLE: alone(),
        Kind.IT: Cost(),
        Kind.BRANCH: Cost(may_lead=False),
        Kind.FLOAT: Cost(3, Unit.FLOAT),
        Kind.FLOAT_MAC: alone(latency=5),
        Kind.FLOAT_DIVIDE: alone(16),
        Kind.DOUBLE: alone(5),
    },
    leads={Use.ADDRESS: 1, Use.SHIFTED: 1, Use.ADDEND: -1, Use.STORED: -1},
    exceptions={(Kind.LOAD, Use.FACTOR): 2, (Kind.FLOAT_MAC, Use.ADDEND): 3, (Kind.FLOAT, Use.STORED): 1},
    transfers_per_cycle=2,
    jump_cycles=0,
    mispredicted_cycles=7,
    indirect_cycles=4,
    misaligned_cycles=3,
    cycles_per_instruction=1.15,
    pairs_multiplies=True,
)

# It pairs only 16-bit instructions, and of those little but `it`. So all else starts alone here.
_ONE_STAGE, _TWO_STAGES = Cost(may_follow=False), Cost(2, may_follow=False)
CORTEX_M33 = Microarchitecture(
    name="cortex-m33",
    costs={
        **dict.fromkeys((Kind.ALU, Kind.DSP, Kind.EXTRACT, Kind.STORE), _ONE_STAGE),
        **dict.fromkeys((Kind.SHIFTED, Kind.SATURATE, Kind.MULTIPLY, Kind.LOAD, Kind.SHORT_LOAD), _TWO_STAGES),
        Kind.DIVIDE: alone(7),
        Kind.MULTIPLE: alone(latency=2),
        Kind.IT: Cost(may_lead=False),
        Kind.BRANCH: alone(),
        Kind.FLOAT: Cost(2, Unit.FLOAT, may_follow=False),
        Kind.FLOAT_MAC: Cost(3, Unit.FLOAT, hold=3, may_follow=False),
        Kind.FLOAT_DIVIDE: alone(14),
    },
    leads={Use.ADDEND: -1, Use.STORED: -1},
    exceptions={(Kind.FLOAT_MAC, Use.ADDEND): 3},
    transfers_per_cycle=1,
    jump_cycles=1,
    mispredicted_cycles=0,
    indirect_cycles=1,
    misaligned_cycles=1,
    cycles_per_instruction=1.35,
)


def _two_beats(latency: int, pipe: Unit) -> Cost:
    """A vector instruction may follow a scalar one, and the next may start in its second cycle in another pipe."""
    return Cost(latency, pipe | (Unit.STORE if pipe is Unit.MEMORY else Unit.NONE), hold=2, may_lead=False)


CORTEX_M85 = Microarchitecture(
    name="cortex-m85",
    costs={
        Kind.ALU: Cost(),
        Kind.SHIFTED: Cost(),
        Kind.DSP: Cost(needs=Unit.DSP),
        Kind.EXTRACT: Cost(needs=Unit.DSP),
        Kind.SATURATE: Cost(2, Unit.DSP),
        Kind.MULTIPLY: Cost(2, Unit.MULTIPLIER),
        Kind.DIVIDE: alone(7),
        Kind.LOAD: Cost(needs=Unit.MEMORY),
        Kind.SHORT_LOAD: Cost(2, Unit.MEMORY),
        Kind.STORE: Cost(needs=Unit.STORE),
        Kind.MULTIPLE: alone(needs=Unit.MEMORY),
        Kind.IT: Cost(),
        Kind.BRANCH: Cost(may_lead=False),
        Kind.FLOAT: Cost(2, Unit.FLOAT),
        Kind.FLOAT_MAC: Cost(4, Unit.FLOAT),
        Kind.FLOAT_DIVIDE: alone(14),
        Kind.DOUBLE: alone(8),
        Kind.VECTOR_ALU: _two_beats(1, Unit.VECTOR_ALU),
        Kind.VECTOR_ROUND: _two_beats(2, Unit.VECTOR_ALU),
        Kind.VECTOR_MULTIPLY: _two_beats(2, Unit.VECTOR_MULTIPLY),
        Kind.VECTOR_FLOAT_MULTIPLY: _two_beats(4, Unit.VECTOR_MULTIPLY),
        Kind.VECTOR_REDUCE: _two_beats(4, Unit.VECTOR_MULTIPLY),
        Kind.VECTOR_ACCESS: _two_beats(1, Unit.MEMORY),
        Kind.GATHER: alone(2, needs=Unit.MEMORY),
    },
    leads={Use.ADDRESS: 1, Use.SHIFTED: 1, Use.ADDEND: -1, Use.STORED: -1},
    exceptions={(kind, Use.ADDEND): 2 for kind in (Kind.FLOAT_MAC, Kind.VECTOR_FLOAT_MULTIPLY, Kind.VECTOR_REDUCE)},
    transfers_per_cycle=2,
    jump_cycles=0,
    mispredicted_cycles=5,
    indirect_cycles=4,
    misaligned_cycles=1,
    cycles_per_instruction=1.05,
    pairs_multiplies=True,
)
