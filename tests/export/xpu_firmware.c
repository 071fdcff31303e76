// Two xPUs, run by the generated C driver alone. The test gives it their registers, and lets time pass.
#include <stdint.h>
#include <string.h>

static uint32_t (*bus)(uintptr_t address, int write, uint32_t value);
#define UPN_READ(address) bus(address, 0, 0)
#define UPN_WRITE(address, value) bus(address, 1, value)
#include "upn_xpu_driver.c"

#define CHECK(condition) \
    if (!(condition)) return __LINE__
#define OK(call) CHECK((call) == UPN_XPU_OK)
#define ON_BOTH for (unsigned x = 0; x < 2; x++)
#define AT_BUS(x, member) (BASE + offsetof(memory_t, member))
enum { BASE = 0x10000, WORDS = 3000, POLLS = 5000 };

typedef struct {
    upn_xpu_shared_t shared;
    int32_t source[WORDS], target[2 * WORDS];
} memory_t;
const unsigned memory_bytes = sizeof(memory_t);

static upn_xpu_driver_t drivers[2];

// Wait until each of these events has come to the xPU without an error. `last` is the latest.
static upn_xpu_completion_t last;
static int await(unsigned x, unsigned events) {
    upn_xpu_ring(&drivers[0]), upn_xpu_ring(&drivers[1]);
    for (int polls = 0; events && polls < POLLS; polls++) {
        if (upn_xpu_poll(&drivers[x], &last, NULL) != UPN_XPU_OK) upn_xpu_link_ready(&drivers[x], 0);
        else if (last.status) return 0;
        else events &= ~(1u << last.event);
    }
    return !events;
}
#define AWAIT(x, events) CHECK(await(x, events))
#define EVENT(name) (1u << UPN_XPU_EVENT_##name)

// Returns 0, or the line of the check that failed.
int run(uint32_t (*registers)(uintptr_t, int, uint32_t), memory_t *first, memory_t *second) {
    static const uint16_t ports[] = {5, 2};
    memory_t *memory[] = {first, second};
    upn_xpu_group_t groups[2];
    bus = registers;
    ON_BOTH {
        const upn_xpu_group_t group = {ports, 1, 21, 2, (uint16_t)x, 7, 3, 1, 2, 0};
        volatile upn_xpu_t *device = (volatile upn_xpu_t *)(uintptr_t)(x << 12);
        CHECK(upn_xpu_start(&drivers[x], device, &memory[x]->shared, BASE, 8, 8000) == UPN_XPU_BAD_ARGUMENT);
        OK(upn_xpu_start(&drivers[x], device, &memory[x]->shared, BASE, ports[x], 8000));
        for (unsigned plane = 0; plane < 2; plane++) OK(upn_xpu_start_link(&drivers[x], plane, 16));
        groups[x] = group;
        OK(upn_xpu_bind(&drivers[x], &groups[x]));
        for (int at = 0; at < WORDS; at++) memory[x]->source[at] = at * (int)(x + 1);
    }
    ON_BOTH for (unsigned plane = 0; plane < 2; plane++) OK(upn_xpu_link_ready(&drivers[x], plane));

    const uint64_t source = AT_BUS(x, source), target = AT_BUS(x, target);
    const unsigned bytes = 4 * WORDS, type = UPN_XPU_DTYPE_INT32;
    ON_BOTH OK(upn_xpu_all_reduce(&drivers[x], &groups[x], source, target, bytes, type, UPN_XPU_OP_SUM, 1));
    ON_BOTH AWAIT(x, EVENT(REDUCED));
    ON_BOTH for (int at = 0; at < WORDS; at++) CHECK(memory[x]->target[at] == 3 * at);

    ON_BOTH OK(upn_xpu_reduce_scatter(&drivers[x], &groups[x], source, target, bytes, type, UPN_XPU_OP_MAX, 2));
    ON_BOTH OK(upn_xpu_reduce(&drivers[x], &groups[x], source, target + bytes, 40, type, UPN_XPU_OP_MIN, 1, 3));
    ON_BOTH {
        AWAIT(x, EVENT(REDUCED));
        AWAIT(x, EVENT(REDUCED));
        CHECK(last.cookie == 3 && memory[x]->target[WORDS + 9] == 9 * (int)x);
        for (int at = 0; at < WORDS / 2; at++) CHECK(memory[x]->target[at] == 2 * (at + (int)x * WORDS / 2));
    }

    ON_BOTH memcpy(memory[x]->target + x * WORDS, memory[x]->source, bytes);
    ON_BOTH OK(upn_xpu_all_gather(&drivers[x], &groups[x], target, bytes, 4));
    ON_BOTH AWAIT(x, EVENT(REDUCED) | EVENT(SENT) | EVENT(LANDED));
    ON_BOTH CHECK(!memcmp(memory[x]->target + (1 - x) * WORDS, memory[1 - x]->source, bytes));

    ON_BOTH OK(upn_xpu_broadcast(&drivers[x], &groups[x], source, 400, 1, 5));
    ON_BOTH AWAIT(x, EVENT(REDUCED) | (x ? EVENT(SENT) : EVENT(LANDED)));
    CHECK(first->source[99] == 198 && first->source[100] == 100);
    ON_BOTH OK(upn_xpu_barrier(&drivers[x], &groups[x], 6));
    ON_BOTH AWAIT(x, EVENT(REDUCED));

    const uint32_t signal = 77;
    const uint64_t remote = UINT64_C(3) << UPN_XPU_REGION_SHIFT;
    OK(upn_xpu_register(&drivers[1], 3, target, bytes, 1));
    OK(upn_xpu_push(&drivers[0], ports[1], 1, source + 4, remote, bytes - 4, &signal, 7));
    AWAIT(1, EVENT(SIGNAL));
    CHECK(last.offset == signal && last.key == remote && !memcmp(second->target, first->source + 1, bytes - 4));
    AWAIT(0, EVENT(MAIL) | EVENT(SENT));
    OK(upn_xpu_pull(&drivers[0], ports[1], 2, remote + 4, target, 5000, 8));
    AWAIT(0, EVENT(LANDED));
    CHECK(!memcmp(first->target, first->source + 2, 5000));
    OK(upn_xpu_deregister(&drivers[1], 3));
    OK(upn_xpu_pull(&drivers[0], ports[1], 3, remote, target, 8, 9));
    AWAIT(0, EVENT(MAIL));
    CHECK(last.opcode == UPN_XPU_OPCODE_REPLY && last.key == 3 && last.offset == UPN_XPU_STATUS_OUTSIDE_REGION);
    return 0;
}
