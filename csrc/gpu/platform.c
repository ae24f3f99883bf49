// NOLINTNEXTLINE(bugprone-reserved-identifier)
#define _GNU_SOURCE
#include "gpu/platform.h"

#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "gpu/status.h"

void *cm_library_open(const char *path) {
    return dlopen(path, RTLD_NOW | RTLD_LOCAL);
}

cm_function cm_library_function(void *library, const char *name) {
    return (cm_function)dlsym(library, name);
}

const char *cm_library_error(void) {
    const char *error = dlerror();
    return error ? error : "unknown error";
}

char *cm_copy_string(const char *text) {
    return strdup(text);
}

char *cm_environment_append(const char *name, const char *path) {
    const char *old_value = getenv(name);
    char *saved = old_value ? strdup(old_value) : NULL, *joined = NULL;
    if (asprintf(&joined, "%s%s%s", saved ? saved : "", saved ? ":" : "", path) >= 0) {
        setenv(name, joined, 1);
        free(joined);
    }
    return saved;
}

void cm_environment_restore(const char *name, char *old_value) {
    if (old_value)
        setenv(name, old_value, 1);
    else
        unsetenv(name);
    free(old_value);
}

static bool forked;

static void note_fork(void) {
    forked = true;
}

static void register_fork_handler(void) {
    pthread_atfork(NULL, NULL, note_fork);
}

void cm_watch_forks(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, register_fork_handler);
}

bool cm_forked(void) {
    return forked;
}

#ifdef __GLIBC__
static void exit_now(int status, void *unused) {
    (void)unused;
    (void)fflush(NULL);
    _exit(status);
}
#endif

void cm_skip_exit_handlers(void) {
#ifdef __GLIBC__
    on_exit(exit_now, NULL);
#endif
}

static pthread_mutex_t mutexes[] = {
    [CM_MESSAGE_MUTEX] = PTHREAD_MUTEX_INITIALIZER,
    [CM_COMPILER_MUTEX] = PTHREAD_MUTEX_INITIALIZER,
};

void cm_mutex_lock(cm_mutex mutex) {
    pthread_mutex_lock(&mutexes[mutex]);
}

void cm_mutex_unlock(cm_mutex mutex) {
    pthread_mutex_unlock(&mutexes[mutex]);
}

double cm_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

void cm_sleep_briefly(void) {
    nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
}

typedef struct {
    char *to;
    const char *from;
    size_t size;
    pthread_t thread;
    bool started;
} copy_part;

static void *copy_one_part(void *argument) {
    const copy_part *part = argument;
    memcpy(part->to, part->from, part->size);
    return NULL;
}

void cm_parallel_copy(void *to, const void *from, size_t size) {
    enum { MAX_PARTS = 8, MIN_PART_SIZE = 2 << 20 };
    size_t count = CM_MIN(size / MIN_PART_SIZE, MAX_PARTS);
    long cores = count > 1 ? sysconf(_SC_NPROCESSORS_ONLN) : 1;
    count = CM_MAX(CM_MIN(count, (size_t)cores / 2), 1);
    copy_part parts[MAX_PARTS];
    for (size_t i = count; i-- > 0;) {
        size_t start = size / count * i, end = i + 1 == count ? size : start + size / count;
        copy_part *part = &parts[i];
        *part = (copy_part){
            .to = (char *)to + start, .from = (const char *)from + start, .size = end - start};
        part->started = i > 0 && pthread_create(&part->thread, NULL, copy_one_part, part) == 0;
        if (!part->started) copy_one_part(part);
    }
    for (size_t i = 0; i < count; i++)
        if (parts[i].started) pthread_join(parts[i].thread, NULL);
}

static bool join_path(char path[PATH_MAX], const char *folder, const char *name, const char *end) {
    int length = snprintf(path, PATH_MAX, "%s/%s%s", folder, name, end);
    return length > 0 && length < PATH_MAX;
}

void *cm_file_read(const char *folder, const char *name, size_t max_size, size_t *out_size) {
    char path[PATH_MAX];
    int file = join_path(path, folder, name, "") ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    if (file < 0) return NULL;
    struct stat facts;
    void *data = NULL;
    if (fstat(file, &facts) == 0 && facts.st_size > 0 && (size_t)facts.st_size <= max_size) {
        *out_size = (size_t)facts.st_size;
        data = cm_malloc(*out_size);
    }
    if (data && read(file, data, *out_size) != facts.st_size) {
        cm_free(data);
        data = NULL;
    }
    futimens(file, NULL);
    close(file);
    return data;
}

static void make_folders(char *path) {
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(path, 0777);
        *slash = '/';
    }
}

bool cm_file_replace(const char *folder, const char *name, const void *data, size_t size) {
    char path[PATH_MAX], temporary[PATH_MAX];
    if (!join_path(path, folder, name, "") || !join_path(temporary, folder, name, ".XXXXXX"))
        return false;
    make_folders(path);
    int file = mkostemp(temporary, O_CLOEXEC);
    if (file < 0) return false;
    bool written = write(file, data, size) == (ssize_t)size;
    written = close(file) == 0 && written && rename(temporary, path) == 0;
    if (!written) unlink(temporary);
    return written;
}

typedef struct {
    time_t used;
    uint64_t size;
    char name[NAME_MAX + 1];
} folder_entry;

static int newest_first(const void *a, const void *b) {
    time_t first = ((const folder_entry *)a)->used, second = ((const folder_entry *)b)->used;
    return (first < second) - (first > second);
}

void cm_folder_prune(const char *folder, const char *prefix, uint64_t max_size) {
    DIR *listing = opendir(folder);
    if (!listing) return;
    int handle = dirfd(listing);
    folder_entry *entries = NULL;
    size_t count = 0, capacity = 0;
    while (handle >= 0) {
        const struct dirent *file = readdir(listing);
        if (!file) break;
        struct stat facts;
        if (strncmp(file->d_name, prefix, strlen(prefix)) != 0 ||
            fstatat(handle, file->d_name, &facts, 0) != 0)
            continue;
        if (count == capacity) {
            capacity = 2 * capacity + 64;
            folder_entry *grown = realloc(entries, capacity * sizeof *entries);
            if (!grown) break;
            entries = grown;
        }
        entries[count] = (folder_entry){.used = facts.st_mtime, .size = (uint64_t)facts.st_size};
        memcpy(entries[count++].name, file->d_name, strlen(file->d_name));
    }
    if (entries) qsort(entries, count, sizeof *entries, newest_first);
    uint64_t total = 0;
    for (size_t i = 0; i < count; i++) {
        total += entries[i].size;
        if (total > max_size) unlinkat(handle, entries[i].name, 0);
    }
    free(entries);
    closedir(listing);
}
