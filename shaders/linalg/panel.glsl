// A panel, the first operand, has up to WIDTH columns. With a SIDE it has up to so many rows, and
// is copied to shared memory. Otherwise it stays where it is, and the team is the whole workgroup.
#if SIDE
#include "linalg/tile.glsl"
#define PANEL(i, j) TILE(i, j)
#define open_panel() load_tile(task)
#define close_panel() store_tile()
#define synchronise() barrier()
#else
#define A args.operands[0]
#define PANEL(i, j) AT(A, group_index(), i, j)
#define open_panel()
#define close_panel()
#define synchronise() groupMemoryBarrier(), barrier()
#endif
