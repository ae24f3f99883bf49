// Reporting a failed check, which the host raises at its next wait. See cm_failed_check in gpu.h.
// These kinds are also in coopml/_array/_device_checks.py.
#define FLOAT16_OVERFLOW 1
#define STEPS_NOT_FINITE 2
#define BAD_NETWORK_ID 3

layout(buffer_reference, std430, buffer_reference_align = 8) buffer FailedCheck {
    uint kind, detail;
    uvec2 value, limit;
};

// The first report stays. The record is in the host's memory, so most threads only look at it.
void report(address at, uint kind, uint detail, uvec2 value, uvec2 limit) {
    FailedCheck record = FailedCheck(at);
    if (record.kind != 0 || atomicCompSwap(record.kind, 0, kind) != 0) return;
    record.detail = detail;
    record.value = value;
    record.limit = limit;
}

void report(address at, uint kind) {
    report(at, kind, 0, uvec2(0), uvec2(0));
}

bool is_inf_or_nan(float x) {
    return (floatBitsToUint(x) & 0x7F800000u) == 0x7F800000u;
}

// Tests eight float16 values.
bool any_inf_or_nan(uvec4 bytes) {
    uvec4 carries = (bytes & 0x7C007C00u) + 0x04000400u;
    return ((carries.x | carries.y | carries.z | carries.w) & 0x80008000u) != 0;
}
