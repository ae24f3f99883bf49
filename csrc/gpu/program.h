// Capturing launches in place of running them, and replaying them on other buffers. The threading
// rules of gpu.h hold.
#pragma once

#include "gpu/gpu.h"

// While a thread has a capture, its launches go to `receive`, its downloads fail, and its new
// buffers are placeholders. Those have no memory, and any launch but that capture's refuses them.
typedef struct cm_capture {
    cm_status (*receive)(struct cm_capture *capture, cm_launch *launch, int64_t groups,
                         double cost);
    uint64_t serial;
    int placeholder_count;
} cm_capture;

// Gives the capture its serial number.
void cm_capture_begin(cm_capture *capture);
// Sets the calling thread's capture, which may be NULL, and returns the one before.
cm_capture *cm_swap_capture(cm_capture *capture);
cm_capture *cm_current_capture(void);

// Work between these is not the user's, so it stays out of captures and profiles. The second takes
// what the first returned.
cm_capture *cm_begin_aside(void);
void cm_end_aside(cm_capture *capture);
bool cm_is_aside(void);

// Placeholders are numbered from 0 within their capture. -1 for a real buffer, and for NULL.
int cm_placeholder_number(const cm_buffer *buffer);
// Fails for a placeholder of any capture but the calling thread's. Accepts NULL.
cm_status cm_require_current(const cm_buffer *buffer);
// Adds to the number of captured operations that write the buffer, and returns that.
uint64_t cm_count_traced_writes(cm_buffer *buffer, int added);
// A real buffer of the placeholder's size, on its device. Blocks.
cm_status cm_buffer_create_like(const cm_buffer *placeholder, cm_buffer **out_buffer);

// Calls `plan` under a capture that runs nothing, and builds the kernels of its launches on all
// cores. One that fails is left for its real launch, which gives the reason. The launches' sources
// must outlive this call. Blocks.
cm_status cm_compile_ahead(cm_status (*plan)(void *context), void *context);

// Compiled launches. It holds on to the real buffers that they use.
typedef struct cm_program cm_program;

// Its first parameters will be inputs, and the others outputs.
cm_status cm_program_create(int input_count, cm_program **out_program);
// Accepts NULL.
void cm_program_destroy(cm_program *program);

// Makes a placeholder the next parameter, unless it is one, before any launch is added. Each run
// names the memory for those. For all others it allocates its own, from their first use to their
// last.
cm_status cm_program_add_parameter(cm_program *program, cm_buffer *placeholder, int *out_number);
int cm_program_parameter_count(const cm_program *program);
cm_buffer *cm_program_parameter(const cm_program *program, int number);

// Blocks to compile.
cm_status cm_program_add(cm_program *program, cm_launch *launch, int64_t groups, double cost);

typedef struct {
    cm_buffer *buffer;
    int64_t offset; // in bytes, a multiple of CM_BINDING_ALIGNMENT
} cm_binding;
// No kernel is chosen by a larger alignment than this.
enum { CM_BINDING_ALIGNMENT = 16 };

bool cm_program_writes(const cm_program *program, int parameter);
// Whether it writes an input or a real buffer.
bool cm_program_has_effects(const cm_program *program);
// Whether it writes a buffer that an input shares with another, or with the program itself. It was
// planned as if they were apart.
bool cm_program_is_aliased(const cm_program *program, const cm_binding *bindings);

typedef struct {
    const char *late_values; // see cm_pass_late
    size_t late_size;
    bool awaits_checks; // before the next effect, or else at the end
} cm_run_options;

// Records the launches into one batch, as far as the limit on a batch's cost allows. Blocks.
cm_status cm_program_run(const cm_program *program, const cm_binding *bindings,
                         const cm_run_options *options);
