// The only file that talks to the operating system. It has three parts: what is built on a few
// primitives, then those primitives for Windows, and for POSIX (Linux and macOS).
// NOLINTNEXTLINE(bugprone-reserved-identifier)
#define _GNU_SOURCE
#include "gpu/platform.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef _WIN32

#define WIN32_LEAN_AND_MEAN
#include <windows.h>

#define LIST_SEPARATOR ";"
#define FOLDER_SEPARATORS "/\\"
typedef HANDLE thread_handle;

#else

#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define LIST_SEPARATOR ":"
#define FOLDER_SEPARATORS "/"
typedef pthread_t thread_handle;

#endif

const char *const cm_vulkan_loaders[] = {
#if defined(_WIN32)
    "vulkan-1.dll",
#elif defined(__APPLE__)
    // The SDK's folder and Homebrew's are not always searched.
    "libvulkan.1.dylib",
    "/usr/local/lib/libvulkan.1.dylib",
    "/opt/homebrew/lib/libvulkan.1.dylib",
#else
    "libvulkan.so.1",
#endif
    NULL,
};

const char *const cm_opencl_loaders[] = {
#if defined(_WIN32)
    "OpenCL.dll",
#elif !defined(__APPLE__) // whose OpenCL has no shared virtual memory
    "libOpenCL.so.1",
#endif
    NULL,
};

enum { PATH_SIZE = 4096, LARGE_STACK_SIZE = 32 << 20 };

typedef struct {
    void (*run)(void *argument);
    void *argument;
    thread_handle thread;
} task;

typedef struct {
    uint64_t used, size;
    char name[256];
} folder_entry;

typedef struct {
    const char *prefix;
    folder_entry *entries;
    int count;
} listing;

// Gives NULL if it is unset. The text lasts until the next call.
static const char *get_variable(const char *name);
// NULL unsets it.
static void set_variable(const char *name, const char *value);

static size_t count_cores(void);
// A size of 0 gives the usual stack. The task must not move until it is finished.
static bool start_task(task *job, size_t stack_size);
static void finish_task(const task *job);

static void *read_file(const char *path, size_t max_size, size_t *out_size);
static bool replace_file(const char *path, const void *data, size_t size);
static bool try_lock(const char *path, intptr_t *out_lock, bool *out_busy);
static void remove_file(const char *path);
static void make_folder(const char *path);
// Calls note_file for each file.
static void list_folder(const char *folder, listing *files);

// ---- Every system ----

cm_status cm_environment_append(const char *name, const char *path, char **out_old_value) {
    CM_TRY(cm_environment_save(name, out_old_value));
    const char *old = *out_old_value;
    size_t size = (old ? strlen(old) : 0) + strlen(path) + 2;
    char *joined = cm_malloc(size);
    if (!joined) {
        cm_free(*out_old_value);
        return cm_no_host_memory();
    }
    snprintf(joined, size, "%s%s%s", old ? old : "", old ? LIST_SEPARATOR : "", path);
    set_variable(name, joined);
    cm_free(joined);
    return CM_OK;
}

cm_status cm_environment_save(const char *name, char **out_value) {
    const char *value = get_variable(name);
    *out_value = value ? cm_copy_text(value) : NULL;
    return value && !*out_value ? cm_no_host_memory() : CM_OK;
}

void cm_environment_restore(const char *name, char *old_value) {
    set_variable(name, old_value);
    cm_free(old_value);
}

typedef struct {
    cm_status (*function)(void *);
    void *argument;
    cm_status status;
    char error[CM_ERROR_SIZE];
} call;

static void make_call(void *argument) {
    call *made = argument;
    made->status = made->function(made->argument);
    snprintf(made->error, sizeof made->error, "%s", cm_error());
}

cm_status cm_call_on_large_stack(cm_status (*function)(void *), void *argument) {
    call made = {.function = function, .argument = argument};
    task job = {.run = make_call, .argument = &made};
    if (!start_task(&job, LARGE_STACK_SIZE)) return function(argument);
    finish_task(&job);
    return made.status == CM_OK ? CM_OK : cm_fail(made.status, "%s", made.error);
}

void cm_call_on_cores(void (*function)(void *), void *argument, int most) {
    enum { MAX_THREADS = 32 }; // A driver's compiler may take hundreds of MiB on each.
    size_t count = CM_MIN(count_cores(), (size_t)CM_MIN(most, MAX_THREADS)), started = 0;
    task jobs[MAX_THREADS];
    for (; started < count; started++) {
        jobs[started] = (task){.run = function, .argument = argument};
        if (!start_task(&jobs[started], LARGE_STACK_SIZE)) break;
    }
    if (!started) function(argument);
    while (started > 0) finish_task(&jobs[--started]);
}

typedef struct {
    char *to;
    const char *from;
    size_t size;
    task job;
    bool started;
} copy_part;

static void copy(void *argument) {
    const copy_part *part = argument;
    memcpy(part->to, part->from, part->size);
}

void cm_parallel_copy(void *to, const void *from, size_t size) {
    enum { MAX_PARTS = 8, MIN_PART_SIZE = 2 << 20 };
    size_t count = CM_MIN(size / MIN_PART_SIZE, MAX_PARTS);
    size_t cores = count > 1 ? count_cores() : 1;
    count = CM_MAX(CM_MIN(count, cores / 2), 1);
    copy_part parts[MAX_PARTS];
    for (size_t i = count; i-- > 0;) {
        size_t start = size / count * i, end = i + 1 == count ? size : start + size / count;
        copy_part *part = &parts[i];
        *part = (copy_part){.to = (char *)to + start,
                            .from = (const char *)from + start,
                            .size = end - start,
                            .job = {.run = copy, .argument = part}};
        part->started = i > 0 && start_task(&part->job, 0);
        if (!part->started) copy(part);
    }
    for (size_t i = 0; i < count; i++)
        if (parts[i].started) finish_task(&parts[i].job);
}

static bool join(char out[PATH_SIZE], const char *start, const char *middle, const char *end) {
    int length = snprintf(out, PATH_SIZE, "%s%s%s", start, middle, end);
    return length > 0 && length < PATH_SIZE;
}

void *cm_file_read(const char *folder, const char *name, size_t max_size, size_t *out_size) {
    char path[PATH_SIZE];
    return join(path, folder, "/", name) ? read_file(path, max_size, out_size) : NULL;
}

// Gives the file's path, and creates its folders.
static bool make_way(char path[PATH_SIZE], const char *folder, const char *name) {
    if (!join(path, folder, "/", name)) return false;
    for (char *end = strpbrk(path + 1, FOLDER_SEPARATORS); end;
         end = strpbrk(end + 1, FOLDER_SEPARATORS)) {
        char separator = *end;
        *end = '\0';
        make_folder(path);
        *end = separator;
    }
    return true;
}

bool cm_file_replace(const char *folder, const char *name, const void *data, size_t size) {
    char path[PATH_SIZE];
    return make_way(path, folder, name) && replace_file(path, data, size);
}

bool cm_file_try_lock(const char *folder, const char *name, intptr_t *out_lock, bool *out_busy) {
    char path[PATH_SIZE];
    *out_busy = false;
    return make_way(path, folder, name) && try_lock(path, out_lock, out_busy);
}

static void note_file(listing *files, const char *name, uint64_t used, uint64_t size) {
    folder_entry entry = {.used = used, .size = size};
    if (strncmp(name, files->prefix, strlen(files->prefix)) == 0 &&
        snprintf(entry.name, sizeof entry.name, "%s", name) < (int)sizeof entry.name &&
        cm_grow((void **)&files->entries, files->count, sizeof entry) == CM_OK)
        files->entries[files->count++] = entry;
}

static int newest_first(const void *a, const void *b) {
    uint64_t first = ((const folder_entry *)a)->used, second = ((const folder_entry *)b)->used;
    return (first < second) - (first > second);
}

void cm_folder_prune(const char *folder, const char *prefix, uint64_t max_size) {
    listing files = {.prefix = prefix};
    list_folder(folder, &files);
    if (!files.entries) return;
    qsort(files.entries, (size_t)files.count, sizeof *files.entries, newest_first);
    uint64_t total = 0;
    for (int i = 0; i < files.count; i++) {
        char path[PATH_SIZE];
        total += files.entries[i].size;
        if (total > max_size && join(path, folder, "/", files.entries[i].name)) remove_file(path);
    }
    cm_free(files.entries);
}

#ifdef _WIN32

// ---- Windows ----

typedef struct {
    wchar_t text[PATH_SIZE];
} wide_text;

// Text that is too long becomes empty, which names no file.
static wide_text widen(const char *text) {
    wide_text wide;
    if (!MultiByteToWideChar(CP_UTF8, 0, text, -1, wide.text, PATH_SIZE)) wide.text[0] = L'\0';
    return wide;
}

static bool narrow(const wchar_t *text, char out[PATH_SIZE]) {
    return WideCharToMultiByte(CP_UTF8, 0, text, -1, out, PATH_SIZE, NULL, NULL) > 0;
}

void *cm_library_open(const char *path) {
    // A library's own dependencies lie beside it. The current folder is never searched.
    DWORD beside = strpbrk(path, FOLDER_SEPARATORS) ? LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR : 0;
    return LoadLibraryExW(widen(path).text, NULL, LOAD_LIBRARY_SEARCH_DEFAULT_DIRS | beside);
}

cm_function cm_library_function(void *library, const char *name) {
    return (cm_function)GetProcAddress(library, name);
}

const char *cm_library_error(void) {
    DWORD error = GetLastError();
    static _Thread_local char text[32];
    snprintf(text, sizeof text, "Windows error %lu", error);
    return text;
}

static const char *get_variable(const char *name) {
    static char value[PATH_SIZE];
    wide_text wide;
    DWORD length = GetEnvironmentVariableW(widen(name).text, wide.text, PATH_SIZE);
    return length > 0 && length < PATH_SIZE && narrow(wide.text, value) ? value : NULL;
}

static void set_variable(const char *name, const char *value) {
    SetEnvironmentVariableW(widen(name).text, value ? widen(value).text : NULL);
}

// Windows has no such signals, and cannot fork.
void cm_signals_save(void) {}

void cm_signals_restore(void) {}

void cm_watch_forks(void) {}

bool cm_forked(void) {
    return false;
}

void cm_skip_exit_handlers(void) {}

static SRWLOCK mutexes[] = {[CM_MESSAGE_MUTEX] = SRWLOCK_INIT, [CM_COMPILER_MUTEX] = SRWLOCK_INIT};

void cm_mutex_lock(cm_mutex mutex) {
    AcquireSRWLockExclusive(&mutexes[mutex]);
}

void cm_mutex_unlock(cm_mutex mutex) {
    ReleaseSRWLockExclusive(&mutexes[mutex]);
}

double cm_seconds(void) {
    LARGE_INTEGER ticks, frequency;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&frequency);
    return (double)ticks.QuadPart / (double)frequency.QuadPart;
}

void cm_sleep_briefly(void) {
    Sleep(1);
}

static size_t count_cores(void) {
    SYSTEM_INFO system;
    GetSystemInfo(&system);
    return system.dwNumberOfProcessors;
}

static DWORD WINAPI run_task(void *argument) {
    const task *job = argument;
    job->run(job->argument);
    return 0;
}

static bool start_task(task *job, size_t stack_size) {
    job->thread =
        CreateThread(NULL, stack_size, run_task, job, STACK_SIZE_PARAM_IS_A_RESERVATION, NULL);
    return job->thread != NULL;
}

static void finish_task(const task *job) {
    WaitForSingleObject(job->thread, INFINITE);
    CloseHandle(job->thread);
}

static HANDLE open_file(const char *path, DWORD access, DWORD creation) {
    DWORD sharing = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE;
    return CreateFileW(widen(path).text, access, sharing, NULL, creation, 0, NULL);
}

static void *read_file(const char *path, size_t max_size, size_t *out_size) {
    HANDLE file = open_file(path, GENERIC_READ | FILE_WRITE_ATTRIBUTES, OPEN_EXISTING);
    if (file == INVALID_HANDLE_VALUE) file = open_file(path, GENERIC_READ, OPEN_EXISTING);
    if (file == INVALID_HANDLE_VALUE) return NULL;
    LARGE_INTEGER size;
    void *data = NULL;
    if (GetFileSizeEx(file, &size) && size.QuadPart > 0 && (size_t)size.QuadPart <= max_size) {
        *out_size = (size_t)size.QuadPart;
        data = cm_malloc(*out_size);
    }
    DWORD done;
    if (data && !(ReadFile(file, data, (DWORD)*out_size, &done, NULL) && done == *out_size)) {
        cm_free(data);
        data = NULL;
    }
    FILETIME now;
    GetSystemTimeAsFileTime(&now);
    SetFileTime(file, NULL, NULL, &now);
    CloseHandle(file);
    return data;
}

static bool replace_file(const char *path, const void *data, size_t size) {
    // No two living threads share a number, even in different processes.
    char thread[16], temporary[PATH_SIZE];
    snprintf(thread, sizeof thread, "%lu", GetCurrentThreadId());
    if (!join(temporary, path, ".", thread)) return false;
    HANDLE file = open_file(temporary, GENERIC_WRITE, CREATE_ALWAYS);
    if (file == INVALID_HANDLE_VALUE) return false;
    DWORD done;
    bool written = WriteFile(file, data, (DWORD)size, &done, NULL) && done == size;
    written = CloseHandle(file) && written &&
              MoveFileExW(widen(temporary).text, widen(path).text, MOVEFILE_REPLACE_EXISTING);
    if (!written) remove_file(temporary);
    return written;
}

static bool try_lock(const char *path, intptr_t *out_lock, bool *out_busy) {
    HANDLE file = CreateFileW(widen(path).text, GENERIC_WRITE, 0, NULL, OPEN_ALWAYS, 0, NULL);
    *out_busy = GetLastError() == ERROR_SHARING_VIOLATION;
    *out_lock = (intptr_t)file;
    return file != INVALID_HANDLE_VALUE;
}

void cm_file_unlock(intptr_t lock) {
    CloseHandle((HANDLE)lock);
}

static void remove_file(const char *path) {
    DeleteFileW(widen(path).text);
}

static void make_folder(const char *path) {
    CreateDirectoryW(widen(path).text, NULL);
}

static uint64_t whole(DWORD high, DWORD low) {
    return (uint64_t)high << 32 | low;
}

static void list_folder(const char *folder, listing *files) {
    char pattern[PATH_SIZE], name[PATH_SIZE];
    if (!join(pattern, folder, "/", "*")) return;
    WIN32_FIND_DATAW file;
    HANDLE search = FindFirstFileW(widen(pattern).text, &file);
    if (search == INVALID_HANDLE_VALUE) return;
    do {
        FILETIME used = file.ftLastWriteTime;
        if (narrow(file.cFileName, name))
            note_file(files, name, whole(used.dwHighDateTime, used.dwLowDateTime),
                      whole(file.nFileSizeHigh, file.nFileSizeLow));
    } while (FindNextFileW(search, &file));
    FindClose(search);
}

#else

// ---- POSIX ----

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

static const char *get_variable(const char *name) {
    return getenv(name);
}

static void set_variable(const char *name, const char *value) {
    if (value)
        setenv(name, value, 1);
    else
        unsetenv(name);
}

static struct sigaction handlers[32]; // those after these are real-time signals

void cm_signals_save(void) {
    for (int i = 1; i < CM_COUNT(handlers); i++) sigaction(i, NULL, &handlers[i]);
}

void cm_signals_restore(void) {
    for (int i = 1; i < CM_COUNT(handlers); i++)
        if (i != SIGFPE) sigaction(i, &handlers[i], NULL);
}

static bool forked;

static void begin_fork(void) {
    cm_mutex_lock(CM_COMPILER_MUTEX);
}

static void end_fork(void) {
    cm_mutex_unlock(CM_COMPILER_MUTEX);
}

static void note_fork(void) {
    forked = true;
    end_fork();
}

static void register_fork_handler(void) {
    pthread_atfork(begin_fork, end_fork, note_fork);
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
    nanosleep(&(struct timespec){.tv_nsec = 50000}, NULL);
}

static size_t count_cores(void) {
    long cores = sysconf(_SC_NPROCESSORS_ONLN);
    return (size_t)CM_MAX(cores, 1);
}

static void *run_task(void *argument) {
    const task *job = argument;
    job->run(job->argument);
    return NULL;
}

static bool start_task(task *job, size_t stack_size) {
    pthread_attr_t attributes;
    if (pthread_attr_init(&attributes) != 0) return false;
    bool started = (!stack_size || pthread_attr_setstacksize(&attributes, stack_size) == 0) &&
                   pthread_create(&job->thread, &attributes, run_task, job) == 0;
    pthread_attr_destroy(&attributes);
    return started;
}

static void finish_task(const task *job) {
    pthread_join(job->thread, NULL);
}

static void *read_file(const char *path, size_t max_size, size_t *out_size) {
    // Opening a pipe would otherwise wait for a writer.
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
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

static bool replace_file(const char *path, const void *data, size_t size) {
    char temporary[PATH_SIZE];
    int file = join(temporary, path, ".", "XXXXXX") ? mkostemp(temporary, O_CLOEXEC) : -1;
    if (file < 0) return false;
    bool written = write(file, data, size) == (ssize_t)size;
    written = close(file) == 0 && written && rename(temporary, path) == 0;
    if (!written) remove_file(temporary);
    return written;
}

static bool try_lock(const char *path, intptr_t *out_lock, bool *out_busy) {
    int file = open(path, O_RDWR | O_CREAT | O_CLOEXEC | O_NONBLOCK, 0666);
    if (file < 0) return false;
    *out_lock = file;
    if (flock(file, LOCK_EX | LOCK_NB) == 0) return true;
    *out_busy = errno == EWOULDBLOCK;
    close(file);
    return false;
}

void cm_file_unlock(intptr_t lock) {
    flock((int)lock, LOCK_UN); // A forked child may still have the file open.
    close((int)lock);
}

static void remove_file(const char *path) {
    unlink(path);
}

static void make_folder(const char *path) {
    mkdir(path, 0777);
}

static void list_folder(const char *folder, listing *files) {
    DIR *search = opendir(folder);
    if (!search) return;
    int handle = dirfd(search);
    for (const struct dirent *file = readdir(search); file && handle >= 0; file = readdir(search)) {
        struct stat facts;
        if (fstatat(handle, file->d_name, &facts, 0) == 0)
            note_file(files, file->d_name, (uint64_t)facts.st_mtime, (uint64_t)facts.st_size);
    }
    closedir(search);
}

#endif
