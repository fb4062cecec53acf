/* QEMU TCG plugin: counts what runs between two addresses.
 *
 * Arguments: start=ADDR, stop=ADDR, out=FILE. At each stop it writes a line for every block that ran, then an empty one:
 *   runs  jumps  vtype_insn  address:accesses:misaligned ...
 * where `jumps` counts the runs that did not fall through to the next address.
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
    uint64_t address, accesses, misaligned;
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

static void write_and_clear_counts(void) {
    for (struct block *block = blocks; block; block = block->next) {
        if (!block->runs) continue;
        fprintf(out, "%" PRIu64 " %" PRIu64 " %" PRIu32, block->runs, block->jumps, block->vtype);
        block->runs = block->jumps = 0;
        for (struct insn *i = block->insns; i < block->insns + block->count; i++) {
            fprintf(out, " %" PRIu64 ":%" PRIu64 ":%" PRIu64, i->address, i->accesses, i->misaligned);
            i->accesses = i->misaligned = 0;
        }
        fputc('\n', out);
    }
    fputc('\n', out);
    fflush(out);
}

static void on_block(unsigned cpu, void *data) {
    struct block *block = data;
    uint64_t address = block->insns[0].address;
    if (previous && previous->end != address) previous->jumps++;
    if (address == start) measuring = 1;
    if (address == stop) measuring = 0, write_and_clear_counts();
    previous = measuring ? block : NULL;
    block->runs += measuring;
    block->vtype = vtype;
    if (block->sets_vtype) vtype = block->sets_vtype;
}

static void on_access(unsigned cpu, uint32_t info, uint64_t address, void *data) {
    struct insn *insn = data;
    if (!measuring) return;
    insn->accesses++;
    insn->misaligned += (address & ((1u << qemu_plugin_mem_size_shift(info)) - 1)) != 0;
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
    }
    qemu_plugin_register_vcpu_tb_trans_cb(id, on_translate);
    return out ? 0 : 1;
}
