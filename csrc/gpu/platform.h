// What the core needs from the operating system. Every call is thread-safe unless it says not.
// On Windows, paths are UTF-8.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "gpu/status.h"

// Where the system's loaders may be, up to a NULL.
extern const char *const cm_vulkan_loaders[], *const cm_opencl_loaders[];

typedef void (*cm_function)(void);

// Libraries stay loaded. Each gives NULL on failure, and cm_library_error then says why.
void *cm_library_open(const char *path);
cm_function cm_library_function(void *library, const char *name);
const char *cm_library_error(void);

// The first two give a variable's value (NULL if it is unset) for the third, which frees it. The
// second then adds an item to that list of paths. None is thread-safe.
cm_status cm_environment_save(const char *name, char **out_value);
cm_status cm_environment_append(const char *name, const char *path, char **out_old_value);
void cm_environment_restore(const char *name, char *old_value);

// The second puts back the signal handlers that the first found, but for that of SIGFPE, which
// CPU drivers need for their kernels' divisions. Neither is thread-safe.
void cm_signals_save(void);
void cm_signals_restore(void);

// From the first call on, cm_forked is true in forked children, and a fork waits for
// CM_COMPILER_MUTEX, which the child could otherwise never take.
void cm_watch_forks(void);
bool cm_forked(void);
// Makes exit() skip the handlers registered so far. In a forked child, those of drivers wait for
// threads that are not there.
void cm_skip_exit_handlers(void);

typedef enum { CM_MESSAGE_MUTEX, CM_COMPILER_MUTEX } cm_mutex;
void cm_mutex_lock(cm_mutex mutex);
void cm_mutex_unlock(cm_mutex mutex);

double cm_seconds(void);
// For about a tenth of a millisecond, or the least that the system allows.
void cm_sleep_briefly(void);

// Waits for the call, which gets a thread of its own, and passes on its status and message. The
// caller's own stack may be small: Python lets users choose, and Windows gives a few MiB at most.
cm_status cm_call_on_large_stack(cm_status (*function)(void *), void *argument);

// The same on up to `most` threads at once, one for each core. It waits for all.
void cm_call_on_cores(void (*function)(void *), void *argument, int most);

// memcpy on several threads: one core cannot keep PCIe busy.
void cm_parallel_copy(void *to, const void *from, size_t size);

// Returns the contents for the caller to free, or NULL if unreadable or larger than `max_size`.
// Marks the file as recently used.
void *cm_file_read(const char *folder, const char *name, size_t max_size, size_t *out_size);
// Creates the folder if needed. Readers see the old file or the whole new one.
bool cm_file_replace(const char *folder, const char *name, const void *data, size_t size);
// Locks a file, creating it and its folder if needed. The lock ends with its process at the latest.
// After a failure, `out_busy` says whether another thread or process holds it.
bool cm_file_try_lock(const char *folder, const char *name, intptr_t *out_lock, bool *out_busy);
void cm_file_unlock(intptr_t lock);
// Deletes the least recently used files whose names start with `prefix`, down to `max_size` bytes.
void cm_folder_prune(const char *folder, const char *prefix, uint64_t max_size);
