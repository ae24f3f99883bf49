// Combines one value from each of a team's TEAM threads, in their order and through shared memory
// alone, because the size and the operations of a subgroup are unknown on the portable tier.
// A few threads first scan SPAN values each; then everyone goes through their totals.
#include "expression/identities.glsl"

const int SPANS = TEAM >= 512 ? 16 : TEAM >= 128 ? 8 : TEAM >= 16 ? 4 : 1, SPAN = TEAM / SPANS;
const int SPAN_PITCH = SPAN | 1, ALL_SPANS = THREADS / SPAN, TOTALS = ALL_SPANS * SPAN_PITCH;
shared uint team_words[2][TOTALS + ALL_SPANS];

void put_bits(uint at, const int size, uvec2 bits) {
    team_words[0][at] = bits.x;
    if (size == 8) team_words[1][at] = bits.y;
}
#define PUT(T, at, value) put_bits(at, SIZE(T), ENCODE(T, value))
#define GET(T, at) DECODE(T, uvec2(team_words[0][at], SIZE(T) == 8 ? team_words[1][at] : 0u))

// `total` starts as this thread's value and ends as the team's; `before` is that of the earlier
// members. `seat` is team * TEAM + member. The whole workgroup must get here.
#define TEAM_SCAN(T, function, seat, total, before) \
    TEAM_PASS(T, function, seat, total, before, true)
#define TEAM_REDUCE(T, function, seat, total) \
    { VALUE(T) unused; TEAM_PASS(T, function, seat, total, unused, false) }
#define TEAM_PASS(T, function, seat, total, before, scans)                      \
    before = IDENTITY(function, T);                                             \
    if (TEAM > 1) {                                                             \
        uint span = uint(seat) / SPAN, own = span * SPAN_PITCH + uint(seat) % SPAN; \
        uint scanned = gl_LocalInvocationIndex;                                 \
        PUT(T, own, total);                                                     \
        barrier();                                                              \
        total = before;                                                         \
        if (scanned < ALL_SPANS) {                                              \
            VALUE(T) running = before;                                          \
            UNROLL_TILE for (uint k = 0; k < SPAN; k++) {                       \
                VALUE(T) next = GET(T, scanned * SPAN_PITCH + k);               \
                if (scans) PUT(T, scanned * SPAN_PITCH + k, running);           \
                running = function(running, next);                              \
            }                                                                   \
            PUT(T, TOTALS + scanned, running);                                  \
        }                                                                       \
        barrier();                                                              \
        UNROLL_TILE for (uint k = 0; k < SPANS; k++) {                          \
            if (k == span % SPANS) before = total;                              \
            total = function(total, GET(T, TOTALS + span / SPANS * SPANS + k)); \
        }                                                                       \
        if (scans) before = function(before, GET(T, own));                      \
    }
