/* The aotc agent lets `aotc verify`, `aotc profile` and `aotc check` run models on this device over a serial link.
 *
 * It owns no main, timer, interrupt or fault handler: define the three port functions, call aotc_agent_start once,
 * and call aotc_agent_poll from your main loop or from a task. */
#ifndef AOTC_AGENT_H
#define AOTC_AGENT_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- The port, which you provide ---- */

/* The next byte received, or -1 if there is none yet. */
int aotc_port_read(void);

/* Sends a byte, waiting for room if need be. */
void aotc_port_write(uint8_t byte);

/* A counter that counts up and wraps at 2^32: cycles for preference. Return 0 if there is none. */
uint32_t aotc_port_counter(void);

/* ---- The agent ---- */

/* `memory` is AOTC_AGENT_MEMORY_BYTES long and aligned to AOTC_ARENA_ALIGN (see aotc_models.h). The agent touches it
 * only while a host is sending requests. `stack_limit` is the lowest address that the polling stack may reach, which
 * lets the agent measure the stack; or NULL. */
void aotc_agent_start(void *memory, void *stack_limit);

/* Answers at most one request, or runs one step of a model's schedule. Never waits for input. */
void aotc_agent_poll(void);

/* Optional, for your fault handler: tells the host where the fault was. Later polls only repeat the report. */
void aotc_agent_fault(uint32_t pc, uint32_t cause);

/* ---- The models, which the generated aotc_models.c describes ---- */

#define AOTC_AGENT_GUARD_BYTES 32

typedef struct {
    uint32_t build_id, arena_bytes, state_bytes, steps;
    void (*reset)(void *state); /* NULL if it has no state */
    void (*step)(void *arena, void *state, int index);
    /* The inputs, then the outputs. NULL past the last, and for an input that is streamed. */
    const void *(*tensor)(void *arena, uint32_t index, uint32_t *bytes);
    /* Of a model with two arenas, the one that is not in the agent's memory. It has guard bytes on each side. */
    uint8_t *other_arena;
    uint32_t other_arena_bytes, other_arena_is_fast;
} aotc_agent_model;

extern const aotc_agent_model aotc_agent_models[];
extern const uint32_t aotc_agent_model_count;

#ifdef __cplusplus
}
#endif

#endif
