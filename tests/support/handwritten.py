"""A model written by hand to the emitted C's contract, into which a test can put any misbehaviour."""

from aotc.device.model import Interface
from tests.support.tools import require

INTERFACE = Interface("net", (4,), (4,), steps=4, stateful=True)
BUILD_ID = 0x12345678
_HEADER = """
#include <stdint.h>
#define NET_ARENA_BYTES 16
#define NET_ARENA_ALIGN 4
#define NET_STATE_BYTES 4
#define NET_STACK_BYTES 64
#define NET_INPUTS 1
#define NET_OUTPUTS 1
#define NET_INPUT0_BYTES 4
#define NET_OUTPUT0_BYTES 4
#define NET_STEPS 4
#define NET_BUILD_ID 0x12345678u
int8_t *net_input0(void *arena);
const int8_t *net_output0(const void *arena);
void net_reset(void *state);
void net_step(void *arena, void *state, int index);
void net_run(void *arena, void *state);
"""
_SOURCE = """
#include <string.h>
#include "net.h"
int8_t *net_input0(void *arena) { return arena; }
const int8_t *net_output0(const void *arena) { return (const int8_t *)arena + 8; }
void net_reset(void *state) { memset(state, 0, NET_STATE_BYTES); }
void net_step(void *arena, void *state, int index) {
    uint8_t *bytes = arena, *sums = state;
    bytes[8 + index] = sums[index] += bytes[index];
    MISBEHAVIOUR
}
void net_run(void *arena, void *state) {
    for (int index = 0; index < NET_STEPS; index++) net_step(arena, state, index);
}
"""


def running_sum(misbehaviour=""):
    """The files of a model whose output is the sum of all its inputs so far, one byte in each step."""
    return {"net.h": _HEADER, "net.c": _SOURCE.replace("MISBEHAVIOUR", misbehaviour)}


def require_tools_for(target):
    family = target.family
    require(*([f"{family.gnu_prefixes[0]}gcc", family.qemu] if family.qemu else ["cc"]))
