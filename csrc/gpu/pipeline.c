// Building kernels and expanding macros without the lock.
#include <stdatomic.h>

#include "gpu/internal.h"

static atomic_int builds_in_progress;
static atomic_bool is_exiting;

void cm_wait_for_builds(void) {
    is_exiting = true;
    while (builds_in_progress > 0) cm_sleep_briefly();
}

typedef struct {
    const char *text;
    char **out_text;
} expansion;

static cm_status run_expansion(void *context) {
    const expansion *job = context;
    return cm_expand_macros(job->text, job->out_text);
}

cm_status cm_preprocess(const char *text, char **out_text) {
    builds_in_progress++;
    void *token = cm_settings.host.unlock();
    cm_status status = cm_call_on_large_stack(run_expansion, &(expansion){text, out_text});
    builds_in_progress--;
    cm_settings.host.lock(token);
    return status;
}

typedef struct {
    const cm_launch *launch;
    cm_pipeline **out_pipeline;
} request;

static cm_status run_build(void *context) {
    const request *job = context;
    return job->launch->device->backend->build(job->launch, job->out_pipeline);
}

static cm_status build_unlocked(request *job) {
    cm_device *device = job->launch->device;
    builds_in_progress++;
    void *token = cm_visit_begin(device);
    // Compilers recurse as deeply as a text nests.
    cm_status status = cm_call_on_large_stack(run_build, job);
    builds_in_progress--;
    cm_visit_end(device, token);
    return status == CM_DEVICE_LOST ? cm_lose_device(device, "a build") : status;
}

cm_status cm_pipeline_build(const cm_launch *launch, cm_pipeline **out_pipeline) {
    // Let the device work during the compilation.
    if (!launch->device->stream.reverses) CM_TRY(cm_stream_submit(launch->device));
    request job = {launch, out_pipeline};
    cm_status status = build_unlocked(&job);
    // Once a kernel has faulted, an OpenCL driver fails every build.
    if (status == CM_COMPILE_FAILED) CM_TRY(cm_stream_poll(launch->device));
    if (status != CM_OUT_OF_MEMORY) return status;
    // A pipeline takes the device's memory too, all of which the pool may hold idle.
    CM_TRY(cm_device_trim(launch->device));
    return build_unlocked(&job);
}

typedef struct {
    cm_build *builds;
    int count;
    atomic_int next;
} queue;

static void take_builds(void *context) {
    queue *jobs = context;
    for (int i = jobs->next++; i < jobs->count && !is_exiting; i = jobs->next++) {
        cm_build *own = &jobs->builds[i];
        own->is_built = run_build(&(request){&own->launch, &own->pipeline}) == CM_OK;
    }
}

void cm_pipelines_build(cm_build *builds, int count) {
    cm_device *device = builds->launch.device;
    // A dry run measures each build by the process's clock.
    int threads = cm_debug_option("dry_run", 0) ? 1 : count;
    builds_in_progress++;
    void *token = cm_visit_begin(device);
    cm_call_on_cores(take_builds, &(queue){.builds = builds, .count = count}, threads);
    builds_in_progress--;
    cm_visit_end(device, token);
}
