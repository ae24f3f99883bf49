// The disk cache: one checksummed file an entry, holding a header, the whole key and the data.
#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include "gpu/internal.h"
#include "gpu/shader_files.h"

#define PREFIX "coopml-"

enum { MAX_CACHE_SIZE = 256 << 20, MAX_ENTRY_SIZE = 64 << 20 };

typedef struct {
    uint64_t checksum; // of all that follows it
    uint64_t context, key_size;
} header;

static uint64_t mix(uint64_t hash, uint64_t word) {
    hash = (hash ^ word) * 0x9E3779B97F4A7C15U;
    return hash ^ hash >> 29;
}

uint64_t cm_hash(const void *data, size_t size, uint64_t seed) {
    const char *bytes = data;
    uint64_t hash = mix(seed, size), word;
    for (; size >= 8; bytes += 8, size -= 8) {
        memcpy(&word, bytes, 8);
        hash = mix(hash, word);
    }
    word = 0;
    memcpy(&word, bytes, size);
    return mix(mix(hash, word), 0);
}

// Everything besides the key that an entry depends on.
static uint64_t context_of(const cm_device *device) {
    static _Atomic uint64_t shaders;
    if (!shaders) {
        uint64_t hash = 0;
        for (const cm_shader_file *file = cm_shader_files; file->path; file++)
            hash = cm_hash(file->text, strlen(file->text), hash);
        shaders = hash;
    }
    uint64_t hash = cm_hash(cm_settings.debug, strlen(cm_settings.debug), shaders);
    return cm_hash(device->feature_defines, strlen(device->feature_defines),
                   hash ^ device->identity);
}

typedef struct {
    char text[32];
} file_name;

static file_name name_of(const header *head, const char *key) {
    file_name name;
    snprintf(name.text, sizeof name.text, PREFIX "%016" PRIx64,
             cm_hash(key, head->key_size, head->context));
    return name;
}

static uint64_t checksum_of(const char *file, size_t size) {
    return cm_hash(file + sizeof(uint64_t), size - sizeof(uint64_t), 0);
}

void *cm_cache_read(const cm_device *device, const char *key, size_t *out_size) {
    header head = {.context = context_of(device), .key_size = strlen(key)};
    size_t size, start = sizeof head + head.key_size;
    char *file =
        cm_file_read(cm_settings.cache_dir, name_of(&head, key).text, MAX_ENTRY_SIZE, &size);
    if (file && size >= start) {
        head.checksum = checksum_of(file, size);
        if (memcmp(file, &head, sizeof head) == 0 &&
            memcmp(file + sizeof head, key, head.key_size) == 0) {
            *out_size = size - start;
            return memmove(file, file + start, *out_size);
        }
    }
    cm_free(file);
    return NULL;
}

bool cm_cache_write(const cm_device *device, const char *key, const void *data, size_t size) {
    header head = {.context = context_of(device), .key_size = strlen(key)};
    size_t start = sizeof head + head.key_size;
    char *file = cm_malloc(start + size);
    if (!file) return false;
    memcpy(file, &head, sizeof head);
    memcpy(file + sizeof head, key, head.key_size);
    memcpy(file + start, data, size);
    head.checksum = checksum_of(file, start + size);
    memcpy(file, &head, sizeof head);
    bool written =
        cm_file_replace(cm_settings.cache_dir, name_of(&head, key).text, file, start + size);
    cm_free(file);
    if (!written) return false;

    // Listing the folder is slow, so it is pruned on a process's first write and then seldom.
    static _Atomic int64_t room;
    int64_t limit = cm_debug_option("max_cache_bytes", MAX_CACHE_SIZE);
    room -= (int64_t)(start + size);
    if (room < 0) {
        room = limit / 8;
        cm_folder_prune(cm_settings.cache_dir, PREFIX, (uint64_t)(limit - limit / 8));
    }
    return true;
}

cm_status cm_cache_lock(double seconds, intptr_t *out_lock) {
    double start = cm_seconds();
    bool busy;
    // The name has no prefix, so that pruning never removes a lock that is held.
    while (!cm_file_try_lock(cm_settings.cache_dir, "lock", out_lock, &busy)) {
        if (!busy || cm_seconds() - start > seconds)
            return cm_fail(CM_FAILED, "cannot lock %s", cm_settings.cache_dir);
        void *token = cm_settings.host.unlock();
        for (int i = 0; i < 16; i++) cm_sleep_briefly();
        cm_settings.host.lock(token);
        if (cm_settings.host.interrupted()) return CM_INTERRUPTED;
    }
    return CM_OK;
}

static cm_status write_file(const cm_launch *launch, const char *suffix, const void *data,
                            size_t size) {
    char name[32];
    snprintf(name, sizeof name, "%016" PRIx64 ".%s",
             cm_hash(launch->defines, launch->defines_size, 0), suffix);
    if (cm_file_replace(cm_settings.cache_dir, name, data, size)) return CM_OK;
    return cm_fail(CM_FAILED, "cannot write %s in %s", name, cm_settings.cache_dir);
}

cm_status cm_mimic_kernel(const cm_launch *launch, const char *suffix, const void *code,
                          size_t size) {
    CM_TRY(write_file(launch, "txt", launch->defines, launch->defines_size));
    return write_file(launch, suffix, code, size);
}
