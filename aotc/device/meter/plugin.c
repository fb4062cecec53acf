/* QEMU TCG plugin: counts what runs between two addresses.
 *
 * Arguments: start=ADDR, stop=ADDR, out=FILE. At each stop it writes a line for every block that ran, then an empty one:
 *   runs  jumps  vtype_insn  stalls  address:accesses:misaligned ...
 * where `jumps` counts the runs that did not fall through to the next address.
 * Each memory=ORIGIN:BYTES:WAIT:FETCH_WAIT:JUMP_WAIT:CACHE:DATA_CACHE adds stalls, where a cache is BYTES:LINE:WAYS and
 * has no bytes if there is none. Only what is counted passes through the caches.
 * Debian ships no qemu-plugin.h, so the few entry points used are declared here.
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef uint64_t plugin_id;
void qemu_plugin_register_vcpu_tb_trans_cb(plugin_id, void (*)(plugin_id, void *));
void qemu_plugin_register_vcpu_tb_exec_cb(void *, void (*)(unsigned, void *), int, void *);
void qemu_plugin_register_vcpu_mem_cb(void *, void (*)(unsigned, uint32_t, uint64_t, void *), int, int, void *);
size_t qemu_plugin_tb_n_insns(const void *);
void *qemu_plugin_tb_get_insn(const void *, size_t);
uint64_t qemu_plugin_insn_vaddr(const void *);
size_t qemu_plugin_insn_size(const void *);
const void *qemu_plugin_insn_data(const void *);
unsigned qemu_plugin_mem_size_shift(uint32_t);

int qemu_plugin_version = 1;
enum { NO_REGS = 0, READS_AND_WRITES = 3 };

struct insn {
    uint64_t address, accesses, misaligned, stalls;
};

struct cache {
    unsigned bytes, line_bytes, ways;
    uint64_t *lines; /* for each set, its line numbers plus one, the last used first */
};

struct memory {
    struct memory *next;
    uint64_t origin, bytes;
    unsigned wait, fetch_wait, jump_wait;
    struct cache cache, data_cache;
};

struct block {
    struct block *next;
    uint64_t end, runs, jumps;
    uint32_t sets_vtype; /* its last instruction, if that is a RISC-V vset(i)vli */
    uint32_t vtype;      /* the vset(i)vli in force: QEMU translates a block once per vtype */
    size_t count;
    struct insn insns[];
};

static uint64_t start, stop;
static FILE *out;
static struct block *blocks, *previous;
static uint32_t vtype;
static int measuring;
static struct memory *memories;

static int add_memory(const char *text) {
    struct memory *m = calloc(1, sizeof *m);
    struct cache *c = &m->cache, *d = &m->data_cache;
    if (sscanf(text, "%" SCNu64 ":%" SCNu64 ":%u:%u:%u:%u:%u:%u:%u:%u:%u", &m->origin, &m->bytes, &m->wait, &m->fetch_wait,
               &m->jump_wait, &c->bytes, &c->line_bytes, &c->ways, &d->bytes, &d->line_bytes, &d->ways) != 11)
        return 0;
    c->lines = calloc(c->bytes / c->line_bytes, sizeof *c->lines);
    d->lines = calloc(d->bytes / d->line_bytes, sizeof *d->lines);
    m->next = memories;
    memories = m;
    return 1;
}

static struct memory *memory_at(uint64_t address) {
    struct memory *memory = memories;
    while (memory && address - memory->origin >= memory->bytes) memory = memory->next;
    return memory;
}

static int is_miss(struct cache *cache, uint64_t address) {
    if (!cache->bytes) return 1;
    const uint64_t line = address / cache->line_bytes, sets = cache->bytes / cache->line_bytes / cache->ways;
    uint64_t *const set = &cache->lines[line % sets * cache->ways], carried = line + 1;
    for (unsigned way = 0; way != cache->ways; way++) {
        const uint64_t older = set[way];
        set[way] = carried;
        if ((carried = older) == line + 1) return 0;
    }
    return 1;
}

static uint64_t fetch_stalls(const struct block *block, int was_jumped_to) {
    const uint64_t first = block->insns[0].address;
    struct memory *memory = memory_at(first);
    if (!memory) return 0;
    const uint64_t step = memory->cache.line_bytes, from = memory->cache.bytes ? first - first % step : first;
    uint64_t stalls = 0;
    for (uint64_t at = from; at < block->end; at += step)
        if (is_miss(&memory->cache, at)) stalls += was_jumped_to && at == from ? memory->jump_wait : memory->fetch_wait;
    return stalls;
}

static void write_and_clear_counts(void) {
    for (struct block *block = blocks; block; block = block->next) {
        if (!block->runs) continue;
        uint64_t stalls = 0;
        for (size_t i = 0; i != block->count; i++) stalls += block->insns[i].stalls;
        fprintf(out, "%" PRIu64 " %" PRIu64 " %" PRIu32 " %" PRIu64, block->runs, block->jumps, block->vtype, stalls);
        block->runs = block->jumps = 0;
        for (struct insn *i = block->insns; i < block->insns + block->count; i++) {
            fprintf(out, " %" PRIu64 ":%" PRIu64 ":%" PRIu64, i->address, i->accesses, i->misaligned);
            i->accesses = i->misaligned = i->stalls = 0;
        }
        fputc('\n', out);
    }
    fputc('\n', out);
    fflush(out);
}

static void on_block(unsigned cpu, void *data) {
    struct block *block = data;
    uint64_t address = block->insns[0].address;
    const int was_jumped_to = previous && previous->end != address;
    if (was_jumped_to) previous->jumps++;
    if (address == start) measuring = 1;
    if (address == stop) measuring = 0, write_and_clear_counts();
    previous = measuring ? block : NULL;
    block->runs += measuring;
    if (measuring) block->insns[0].stalls += fetch_stalls(block, was_jumped_to);
    block->vtype = vtype;
    if (block->sets_vtype) vtype = block->sets_vtype;
}

static void on_access(unsigned cpu, uint32_t info, uint64_t address, void *data) {
    struct insn *insn = data;
    if (!measuring) return;
    insn->accesses++;
    insn->misaligned += (address & ((1u << qemu_plugin_mem_size_shift(info)) - 1)) != 0;
    struct memory *memory = memory_at(address);
    if (memory && is_miss(memory->data_cache.bytes ? &memory->data_cache : &memory->cache, address))
        insn->stalls += memory->wait;
}

static void on_translate(plugin_id id, void *tb) {
    size_t count = qemu_plugin_tb_n_insns(tb);
    struct block *block = calloc(1, sizeof *block + count * sizeof(struct insn));
    block->count = count;
    for (size_t i = 0; i < count; i++) {
        void *insn = qemu_plugin_tb_get_insn(tb, i);
        size_t size = qemu_plugin_insn_size(insn);
        uint32_t word = 0;
        memcpy(&word, qemu_plugin_insn_data(insn), size < 4 ? size : 4);
        block->insns[i].address = qemu_plugin_insn_vaddr(insn);
        block->end = block->insns[i].address + size;
        block->sets_vtype = (word & 0x707f) == 0x7057 ? word : 0;
        qemu_plugin_register_vcpu_mem_cb(insn, on_access, NO_REGS, READS_AND_WRITES, &block->insns[i]);
    }
    block->next = blocks;
    blocks = block;
    qemu_plugin_register_vcpu_tb_exec_cb(tb, on_block, NO_REGS, block);
}

int qemu_plugin_install(plugin_id id, const void *info, int argc, char **argv) {
    for (int i = 0; i < argc; i++) {
        if (!strncmp(argv[i], "start=", 6)) start = strtoull(argv[i] + 6, NULL, 0);
        if (!strncmp(argv[i], "stop=", 5)) stop = strtoull(argv[i] + 5, NULL, 0);
        if (!strncmp(argv[i], "out=", 4)) out = fopen(argv[i] + 4, "w");
        if (!strncmp(argv[i], "memory=", 7) && !add_memory(argv[i] + 7)) return 1;
    }
    qemu_plugin_register_vcpu_tb_trans_cb(id, on_translate);
    return out ? 0 : 1;
}
