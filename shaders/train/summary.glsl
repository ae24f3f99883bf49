// What passes from a backward pass to the update, besides gradients: rows of 16 bytes. The first
// is a copy of the trainer's counters, because the update overwrites those while it runs. Each
// other one describes a set of partial sums, in floats: their part of the loss, the factor that
// makes them true gradients, and whether any of them overflowed.
#define APPLIED 0
#define SKIPPED 1
#define SHRINK 2  // powers of two by which gradients are scaled less, after overflows
#define STREAK 3  // good steps towards a larger scale, or minus the steps skipped in a row

// lavapipe makes a load that is the same for all threads even in a branch that none takes.
uvec4 load_optional(address at, const int size, address readable) {
    bool given = at != address(0);
    return load_bytes(given ? at : readable, size) * uint(given);
}

// The largest gradient of the loss is scaled to this power of two, and may grow by SLACK more.
const int TOP_EXPONENT = 2, SLACK = 2;

// In a bank, each set of partial sums is a segment of one member's rows. Numbering a member's from
// `first` leaves gaps, and so needs no running count of segments.
struct Segments {
    int first, count;
    int start, end;  // in the order of the rows
};

Segments segments_of(address starts, int member, int segment_rows) {
    int start = LOAD(i32, starts, member), end = LOAD(i32, starts, member + 1);
    return Segments(start / segment_rows + member, int(CEIL_DIV(uint(end - start), segment_rows)),
                    start, end);
}
