// From GLSL, or the disk cache, to a kernel. All of this runs without the lock.
#include <stdio.h>
#include <string.h>

#include "gpu/opencl/khronos.h"
#include "gpu/opencl/module.h"
#include "gpu/opencl/opencl.h"

#define OPTIONS "-w"

static void add(cm_text *out, const char *text) {
    cm_text_append(out, text, strlen(text));
}

static cm_status write_prelude(const cm_launch *launch, cm_text *out) {
    const cm_opencl *device = cm_opencl_of(launch->device);
    bool matrices = launch->tier != CM_TIER_PORTABLE;
    char sizes[128];
    snprintf(sizes, sizeof sizes, "#define THREADS %d\n#define ARGUMENT_WORDS %d\n%s",
             launch->workgroup_size, CM_OPENCL_ARGUMENTS_SIZE / 8,
             matrices ? "#define MATRIX_TIER\n" : "");
    add(out, sizes);
    add(out, device->base.feature_defines);
    add(out, cm_shader_text("opencl/prelude.cl"));
    add(out, cm_shader_text("opencl/operations.cl"));
    add(out, cm_shader_text("opencl/vectors.cl"));
    if (cm_khronos_links(launch)) return cm_khronos_add_prelude(launch, out);
    if (device->architecture)
        add(out, cm_shader_text("opencl/ptx.cl"));
    else if (matrices)
        add(out, cm_shader_text("opencl/stand_in.cl"));
    if (matrices) add(out, cm_shader_text("opencl/fragments.cl"));
    if (launch->tier == CM_TIER_WARPGROUP) {
        char natives[128];
        snprintf(natives, sizeof natives, "%.*s.cl", (int)strcspn(launch->file, "."), launch->file);
        add(out, launch->defines);
        add(out, "\n");
        add(out, cm_shader_text("opencl/hopper.cl"));
        add(out, cm_shader_text(natives));
    }
    return out->status;
}

static cm_status write_source(const cm_launch *launch, char **out_text, cm_text *out_spirv) {
    uint32_t *words;
    size_t count;
    CM_TRY(cm_compile(launch, &words, &count));
    cm_text prelude = {0};
    cm_status status = write_prelude(launch, &prelude)
                           ?: cm_translate(launch, prelude.text, words, count, out_text);
    if (status == CM_OK && cm_khronos_links(launch))
        cm_khronos_write(launch, words, count, out_spirv);
    cm_free(prelude.text);
    cm_free(words);
    return status;
}

cm_status cm_opencl_reject(const cm_launch *launch, cl_program program) {
    cl_device_id id = cm_opencl_of(launch->device)->id;
    size_t size = 0;
    cl.GetProgramBuildInfo(program, id, CL_PROGRAM_BUILD_LOG, 0, NULL, &size);
    char *log = cm_calloc(size + 1, 1);
    if (!log) return cm_no_host_memory();
    cl.GetProgramBuildInfo(program, id, CL_PROGRAM_BUILD_LOG, size, log, NULL);
    cm_set_error("the driver of %s rejects %s: %s\n%s", launch->device->info.name, launch->file,
                 cm_error(), log);
    cm_free(log);
    return CM_COMPILE_FAILED;
}

// A size of 0 stands for source text.
static cm_status build(const cm_launch *launch, const char *code, size_t size,
                       cl_program *out_program) {
    const cm_opencl *device = cm_opencl_of(launch->device);
    cl_program program = NULL;
    CM_TRY(size ? CM_OPENCL_MAKE(NULL, program, CreateProgramWithBinary, device->context, 1,
                                 &device->id, &size, (const unsigned char **)&code, NULL)
                : CM_OPENCL_MAKE(NULL, program, CreateProgramWithSource, device->context, 1, &code,
                                 NULL));
    cm_status status = CM_OPENCL(NULL, BuildProgram, program, 1, &device->id, OPTIONS, NULL, NULL);
    if (status == CM_FAILED) status = cm_opencl_reject(launch, program);
    if (status == CM_OK)
        *out_program = program;
    else
        cl.ReleaseProgram(program);
    return status;
}

// The caller frees it. A zero follows it.
static cm_status read_binary(cl_program program, char **out_binary, size_t *out_size) {
    CM_TRY(CM_OPENCL(NULL, GetProgramInfo, program, CL_PROGRAM_BINARY_SIZES, sizeof *out_size,
                     out_size, NULL));
    *out_binary = cm_calloc(*out_size + 1, 1);
    if (!*out_binary) return cm_no_host_memory();
    return CM_OPENCL(NULL, GetProgramInfo, program, CL_PROGRAM_BINARIES, sizeof *out_binary,
                     out_binary, NULL);
}

// NVIDIA's assembler turns the signed `max(min(x, y), 0) == y` into an instruction that misses
// x > y. Unsigned, the comparison is safe.
static bool compares_clamp(const char *ptx) {
    for (const char *at = ptx; (at = strstr(at, "\tmax.s32")); at++) {
        char result[16], end;
        if (sscanf(at, "%*s %15s %*s 0%c", result, &end) != 2) continue;
        for (const char *use = at; (use = strstr(use + 1, result));) {
            const char *line = use;
            while (line > at && line[-1] != '\n') line--;
            if (strncmp(line, "\tsetp.eq.s32", strlen("\tsetp.eq.s32")) == 0) return true;
        }
    }
    return false;
}

// Builds NVIDIA's program again from its PTX, if that needs edits. For those of the warpgroup tier,
// see shaders/opencl/hopper.cl. OpenCL C cannot say how many workgroups are to share a compute
// unit's registers either, so that comes from the launch's define RESIDENT.
static cm_status edit_ptx(const cm_launch *launch, cl_program *program) {
    char bounds[] = ".minnctapersm 1 .reqntid";
    const char *resident = strstr(launch->defines, "RESIDENT ");
    if (resident) *strchr(bounds, '1') = resident[strlen("RESIDENT ")];
    const char *const edits[][2] = {{"setp.eq.s32", "setp.eq.u32"},
                                    {"//!", ""},
                                    {".target sm_90", ".target sm_90a"},
                                    {".reqntid", bounds}};
    char *binary = NULL;
    size_t size;
    cm_text ptx = {.status = read_binary(*program, &binary, &size)};
    int count = launch->tier == CM_TIER_WARPGROUP ? CM_COUNT(edits)
                                                  : ptx.status == CM_OK && compares_clamp(binary);
    for (const char *at = binary; count && ptx.status == CM_OK && *at;) {
        int i = 0;
        while (i < count && strncmp(at, edits[i][0], strlen(edits[i][0])) != 0) i++;
        cm_text_append(&ptx, i < count ? edits[i][1] : at, i < count ? strlen(edits[i][1]) : 1);
        at += i < count ? strlen(edits[i][0]) : 1;
    }
    cm_status status = ptx.status;
    if (count || status != CM_OK) {
        cl.ReleaseProgram(*program);
        *program = NULL;
        if (status == CM_OK) status = build(launch, ptx.text, ptx.size + 1, program);
    }
    cm_free(ptx.text);
    cm_free(binary);
    return status;
}

// CPU drivers make their code at a kernel's first run, and keep it themselves. Asking for a binary
// would make them compile twice. A linked kernel is more than its source.
static bool caches_source(const cm_launch *launch) {
    return launch->device->info.kind == CM_CPU && !cm_khronos_links(launch);
}

static cm_status build_from_source(const cm_launch *launch, cl_program *out_program) {
    char *source, *binary = NULL;
    cm_text spirv = {0};
    CM_TRY(write_source(launch, &source, &spirv));
    size_t size = strlen(source) + 1;
    cm_status status = launch->device->mimics ? cm_mimic_kernel(launch, "cl", source, size - 1)
                       : cm_khronos_links(launch)
                           ? cm_khronos_link(launch, source, &spirv, out_program)
                           : build(launch, source, 0, out_program);
    cm_free(spirv.text);
    if (*out_program && cm_opencl_of(launch->device)->architecture >= 90)
        status = edit_ptx(launch, out_program);
    if (*out_program &&
        (caches_source(launch) || read_binary(*out_program, &binary, &size) == CM_OK))
        cm_cache_write(launch->device, launch->defines, binary ?: source, size);
    cm_free(binary);
    cm_free(source);
    return status;
}

cm_status cm_opencl_build(const cm_launch *launch, cm_pipeline **out_pipeline) {
    cm_pipeline *pipeline = cm_calloc(1, sizeof *pipeline);
    if (!pipeline) return cm_no_host_memory();
    // As prelude.cl has it.
    bool in_turn =
        launch->source && launch->device->info.kind == CM_CPU && launch->tier == CM_TIER_PORTABLE;
    pipeline->threads = in_turn ? 1 : (size_t)launch->workgroup_size;
    cl_program program = NULL;
    size_t size;
    char *entry = cm_cache_read(launch->device, launch->defines, &size);
    cm_status status =
        entry ? build(launch, entry, caches_source(launch) ? 0 : size, &program) : CM_FAILED;
    cm_free(entry);
    if (status != CM_OK) status = build_from_source(launch, &program);
    if (program) {
        status = CM_OPENCL_MAKE(NULL, pipeline->kernel, CreateKernel, program, "run");
        cl.ReleaseProgram(program); // The kernel holds it.
    }
    if (status == CM_OK)
        *out_pipeline = pipeline;
    else
        cm_free(pipeline);
    return status;
}
