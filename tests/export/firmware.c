// The driver on a bus that the test supplies, and frames made with the header of layouts.

#include <stdint.h>
#include <string.h>

static uint32_t (*bus)(uintptr_t address, int writes, uint32_t value);
#define UPN_READ(address) bus(address, 0, 0)
#define UPN_WRITE(address, value) bus(address, 1, value)

#include "upn_switch_driver.c"
#include "upn_switch_frames.h"

#define PUT(field, value) upn_switch_put(frame, UPN_SWITCH_FIELD_##field, value)
#define GET(field) upn_switch_get(frame, UPN_SWITCH_FIELD_##field)

void attach(uint32_t (*access)(uintptr_t, int, uint32_t)) { bus = access; }

// One INT32 for slot 5 of `owner`, in group 300 and epoch 77. Returns the frame's length.
int make_push(uint8_t *frame, unsigned source, unsigned owner, int32_t value) {
    memset(frame, 0, UPN_SWITCH_MIN_LENGTH);
    PUT(TARGET_PREFIX, UPN_SWITCH_PORT_PREFIX);
    PUT(TARGET, owner);
    PUT(SOURCE_PREFIX, UPN_SWITCH_PORT_PREFIX);
    PUT(SOURCE, source);
    PUT(ETHERTYPE, UPN_SWITCH_SHIM_ETHERTYPE);
    PUT(PRIORITY, 3);
    PUT(KIND, UPN_SWITCH_KIND_PUSH);
    PUT(DTYPE, UPN_SWITCH_DTYPE_INT32);
    PUT(OP, UPN_SWITCH_OP_SUM);
    PUT(PAYLOAD_OFFSET, UPN_SWITCH_PAYLOAD_OFFSET);
    PUT(GROUP, 300);
    PUT(EPOCH, 77);
    PUT(SLOT, 5);
    PUT(LENGTH, sizeof value);
    PUT(TOTAL_LENGTH, sizeof value);
    PUT(DESTINATION, UPN_SWITCH_TO_GROUP);
    memcpy(frame + UPN_SWITCH_PAYLOAD_OFFSET, &value, sizeof value);
    return UPN_SWITCH_MIN_LENGTH;
}

// The sum in a RESULT for that group, or -1.
int32_t read_result(const uint8_t *frame) {
    int32_t sum = -1;
    if (GET(KIND) == UPN_SWITCH_KIND_RESULT && GET(GROUP) == 300 && GET(DTYPE) == UPN_SWITCH_DTYPE_INT32)
        memcpy(&sum, frame + GET(PAYLOAD_OFFSET), sizeof sum);
    return sum;
}
