/* The device's side of the aotc serial protocol, for little-endian cores. */
#include "aotc_agent.h"

#include <stddef.h>

#define PROTOCOL_VERSION 1u
#define GUARD_PAINT 0x5au
#define STACK_PAINT 0xa5c3a5c3u

enum { HELLO = 1, PREPARE, WRITE, READ, CHECKSUM, RUN };
enum { DONE = 0x80, PROGRESS, LOST, REFUSED, FAULT };
enum { REGION_ARENA, REGION_STATE, REGION_FIRST_TENSOR };
enum { ARENA_OVERRUN = 1, STATE_OVERRUN = 2 };
enum { HEADER_BYTES = 8, CRC_BYTES = 4, CHUNK_BYTES = 232, STACK_PROBE_WORDS = 2048 };

static struct {
    /* A request is decoded into this, and its reply is built in its place. It is short enough for one COBS block. */
    struct {
        uint32_t sequence, kind, word[(8 + CHUNK_BYTES + CRC_BYTES) / 4];
    } frame;
    uint32_t received, block_left;

    uint8_t *arena, *state;
    uint32_t *stack_limit;
    const aotc_agent_model *model; /* NULL until a host has said hello */
    uint32_t sequence;             /* of the request that was last accepted */

    uint32_t step, end_step, report_every, until_report, stack_bytes;
    uint64_t ticks;
    uint32_t fault_pc, fault_cause;
    uint8_t running, faulted;
} agent;

/* ---- Frames ---- */

static uint32_t crc32(const uint8_t *bytes, uint32_t count) {
    uint32_t crc = 0xffffffffu;
    while (count--) {
        crc ^= *bytes++;
        for (int bit = 0; bit < 8; bit++) crc = (crc >> 1) ^ (0xedb88320u & (0u - (crc & 1u)));
    }
    return ~crc;
}

static void send(uint32_t kind, uint32_t body_bytes) {
    uint8_t *bytes = (uint8_t *)&agent.frame, *end = bytes + HEADER_BYTES + body_bytes;
    agent.frame.kind = kind;
    uint32_t crc = crc32(bytes, HEADER_BYTES + body_bytes);
    for (int i = 0; i < CRC_BYTES; i++, crc >>= 8) *end++ = (uint8_t)crc;

    aotc_port_write(0); /* ends whatever else was printed on this link */
    for (; bytes <= end; bytes++) {
        const uint8_t *zero = bytes;
        while (zero < end && *zero) zero++;
        aotc_port_write((uint8_t)(zero - bytes + 1));
        while (bytes < zero) aotc_port_write(*bytes++);
    }
    aotc_port_write(0);
}

/* Decodes one byte. Returns the length of the request's body when it completes a sound frame, and otherwise -1. */
static int receive(uint8_t byte) {
    uint8_t *bytes = (uint8_t *)&agent.frame;
    if (byte) {
        /* A block's length byte stands for a zero, except for the first, which is counted but not stored. */
        const int starts_block = !agent.block_left;
        agent.block_left = (starts_block ? byte : agent.block_left) - 1;
        if (agent.received - 1 < sizeof agent.frame) bytes[agent.received - 1] = starts_block ? 0 : byte;
        if (agent.received <= sizeof agent.frame + 1) agent.received++;
        return -1;
    }
    const uint32_t length = agent.received - 1, truncated = agent.block_left;
    agent.received = agent.block_left = 0;
    if (truncated || length < HEADER_BYTES + CRC_BYTES || length > sizeof agent.frame) return -1;
    /* Any message followed by its own CRC has this CRC. */
    return crc32(bytes, length) == 0x2144df1cu ? (int)(length - HEADER_BYTES - CRC_BYTES) : -1;
}

/* ---- Memory: guard, arena, guard, state, guard ---- */

static void paint_guards(uint8_t *block, uint32_t bytes) {
    for (int i = 0; i < AOTC_AGENT_GUARD_BYTES; i++) block[-1 - i] = (block + bytes)[i] = GUARD_PAINT;
}

static int guards_are_spoiled(const uint8_t *block, uint32_t bytes) {
    for (int i = 0; i < AOTC_AGENT_GUARD_BYTES; i++)
        if (block[-1 - i] != GUARD_PAINT || (block + bytes)[i] != GUARD_PAINT) return 1;
    return 0;
}

static void fill_with_noise(uint8_t *block, uint32_t bytes, uint32_t seed) {
    paint_guards(block, bytes);
    while (bytes--) *block++ = (uint8_t)((seed = seed * 1664525u + 1013904223u) >> 24);
}

/* The `count` bytes that a request's region and offset name, or NULL if they are out of bounds. */
static uint8_t *locate(uint32_t count) {
    const uint32_t region = agent.frame.word[0];
    uint32_t offset = agent.frame.word[1];
    uint32_t bytes = region == REGION_ARENA ? agent.model->arena_bytes : agent.model->state_bytes;
    const void *start = region == REGION_ARENA ? agent.arena : agent.state;
    if (region == REGION_ARENA && agent.model->other_arena) { /* the slow arena's offsets follow the fast one's */
        const uint32_t fast_bytes = agent.model->other_arena_is_fast ? agent.model->other_arena_bytes : bytes;
        const uint32_t is_fast = offset < fast_bytes;
        if (is_fast == agent.model->other_arena_is_fast)
            start = agent.model->other_arena, bytes = agent.model->other_arena_bytes;
        if (!is_fast) offset -= fast_bytes;
    }
    if (region >= REGION_FIRST_TENSOR) start = agent.model->tensor(agent.arena, region - REGION_FIRST_TENSOR, &bytes);
    return start && offset <= bytes && count <= bytes - offset ? (uint8_t *)(uintptr_t)start + offset : NULL;
}

/* ---- Running ---- */

static void run_step(void) {
    volatile uint32_t *top = NULL, *bottom = NULL, *word;
#if defined(__GNUC__) && defined(__arm__)
    __asm__ volatile("mov %0, sp" : "=r"(top));
#elif defined(__GNUC__) && defined(__riscv)
    __asm__ volatile("mv %0, sp" : "=r"(top));
#endif
    if (!agent.stack_limit || (uintptr_t)top < (uintptr_t)agent.stack_limit) top = NULL;
    if (top) bottom = top - agent.stack_limit > STACK_PROBE_WORDS ? top - STACK_PROBE_WORDS : agent.stack_limit;
    for (word = bottom; word != top; word++) *word = STACK_PAINT;

    const uint32_t before_start = aotc_port_counter(), start = aotc_port_counter();
    agent.model->step(agent.arena, agent.state, (int)agent.step);
    const uint32_t ticks = aotc_port_counter() - start, cost_of_reading = start - before_start;
    if (ticks > cost_of_reading) agent.ticks += ticks - cost_of_reading;

    for (word = bottom; word != top && *word == STACK_PAINT;) word++;
    const uint32_t stack_bytes = (uint32_t)((uintptr_t)top - (uintptr_t)word);
    if (stack_bytes > agent.stack_bytes) agent.stack_bytes = stack_bytes;
}

static void report_run(void) {
    uint32_t *word = agent.frame.word;
    word[0] = (uint32_t)agent.ticks;
    word[1] = (uint32_t)(agent.ticks >> 32);
    word[2] = agent.stack_bytes;
    word[3] = (guards_are_spoiled(agent.arena, agent.model->arena_bytes) ? ARENA_OVERRUN : 0u) |
              (guards_are_spoiled(agent.state, agent.model->state_bytes) ? STATE_OVERRUN : 0u);
    if (agent.model->other_arena && guards_are_spoiled(agent.model->other_arena, agent.model->other_arena_bytes))
        word[3] |= ARENA_OVERRUN;
    send(DONE, 16);
}

static void report_fault(void) {
    agent.frame.word[0] = agent.fault_pc;
    agent.frame.word[1] = agent.fault_cause;
    agent.frame.word[2] = agent.running ? agent.step : 0xffffffffu;
    send(FAULT, 12);
}

static void continue_run(void) {
    if (agent.step == agent.end_step) {
        agent.running = 0;
        report_run();
        return;
    }
    run_step();
    agent.frame.word[0] = ++agent.step;
    if (!--agent.until_report && agent.step != agent.end_step) {
        agent.until_report = agent.report_every;
        send(PROGRESS, 4);
    }
}

/* ---- Requests ---- */

static void say_hello(void) {
    uint32_t *word = agent.frame.word;
    agent.model = aotc_agent_models;
    for (uint32_t i = 0; i < aotc_agent_model_count; i++)
        if (aotc_agent_models[i].build_id == word[0]) agent.model = &aotc_agent_models[i];
    const uint32_t padding = (0u - agent.model->arena_bytes) % AOTC_AGENT_GUARD_BYTES;
    agent.state = agent.arena + agent.model->arena_bytes + padding + AOTC_AGENT_GUARD_BYTES;
    word[0] = PROTOCOL_VERSION;
    word[1] = agent.model->build_id;
    word[2] = CHUNK_BYTES;
    word[3] = agent.model->steps;
    send(DONE, 16);
}

/* Returns 0 to refuse. A repeated request is simply done again, except for RUN, the only one for which that matters. */
static int obey(uint32_t body_bytes, int repeated) {
    uint32_t *word = agent.frame.word, count = word[2];
    uint8_t *memory, *data = (uint8_t *)word;
    switch (agent.frame.kind) {
    case PREPARE:
        fill_with_noise(agent.arena, agent.model->arena_bytes, word[0]);
        if (agent.model->other_arena) fill_with_noise(agent.model->other_arena, agent.model->other_arena_bytes, ~word[0]);
        if (word[1]) fill_with_noise(agent.state, agent.model->state_bytes, word[0]);
        if (word[1] && agent.model->reset) agent.model->reset(agent.state);
        send(DONE, 0);
        return 1;
    case WRITE:
        count = body_bytes - 8;
        if (body_bytes < 8 || !(memory = locate(count))) return 0;
        while (count--) memory[count] = data[8 + count];
        send(DONE, 0);
        return 1;
    case READ:
        if (count > CHUNK_BYTES || !(memory = locate(count))) return 0;
        for (uint32_t i = 0; i < count; i++) data[i] = memory[i];
        send(DONE, count);
        return 1;
    case CHECKSUM:
        if (!(memory = locate(count))) return 0;
        word[0] = crc32(memory, count);
        send(DONE, 4);
        return 1;
    case RUN:
        if (word[0] > word[1] || word[1] > agent.model->steps) return 0;
        if (repeated) return report_run(), 1;
        agent.step = word[0], agent.end_step = word[1];
        agent.until_report = agent.report_every = word[2];
        agent.ticks = agent.stack_bytes = 0;
        agent.running = 1;
        return 1;
    default:
        return 0;
    }
}

static void answer(uint32_t body_bytes) {
    const uint32_t kind = agent.frame.kind, advance = agent.frame.sequence - agent.sequence;
    if (kind >= DONE) return; /* an echo of a reply */
    if (agent.faulted) {
        report_fault();
    } else if (kind != HELLO && (!agent.model || advance > 1)) {
        send(LOST, 0);
    } else {
        agent.sequence = agent.frame.sequence;
        if (kind == HELLO) say_hello();
        else if (!obey(body_bytes, !advance)) send(REFUSED, 0);
    }
}

void aotc_agent_start(void *memory, void *stack_limit) {
    agent.arena = (uint8_t *)memory + AOTC_AGENT_GUARD_BYTES;
    agent.stack_limit = (uint32_t *)(((uintptr_t)stack_limit + 3) & ~(uintptr_t)3);
    agent.model = NULL;
    agent.running = agent.faulted = 0;
}

void aotc_agent_poll(void) {
    if (agent.running && !agent.faulted) {
        continue_run();
        return;
    }
    for (uint32_t budget = sizeof agent.frame; budget; budget--) {
        const int byte = aotc_port_read();
        if (byte < 0) return;
        const int body_bytes = receive((uint8_t)byte);
        if (body_bytes >= 0) {
            answer((uint32_t)body_bytes);
            return;
        }
    }
}

void aotc_agent_fault(uint32_t pc, uint32_t cause) {
    agent.fault_pc = pc, agent.fault_cause = cause, agent.faulted = 1;
    agent.frame.sequence = agent.sequence;
    report_fault();
}
