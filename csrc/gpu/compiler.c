// GLSL to SPIR-V. glslang is loaded on the first miss in the disk cache.
#include <glslang/Include/glslang_c_interface.h>
#include <glslang/Public/resource_limits_c.h>
#include <stdio.h>
#include <string.h>

#include "gpu/internal.h"
#include "gpu/shader_files.h"

// clang-format off
#define FUNCTIONS(X)                                                                               \
    X(initialize_process) X(shader_create) X(shader_delete) X(shader_set_preamble)                 \
    X(shader_preprocess) X(shader_parse) X(shader_get_info_log) X(program_create)                  \
    X(program_delete) X(program_add_shader) X(program_link) X(program_get_info_log)                \
    X(program_SPIRV_generate_with_options) X(program_SPIRV_get_messages)                           \
    X(program_SPIRV_get_size) X(program_SPIRV_get_ptr) X(shader_get_preprocessed_code)
// clang-format on

static struct {
#define DECLARE(name) __typeof__(glslang_##name) *(name);
    FUNCTIONS(DECLARE)
    DECLARE(default_resource)
    bool loaded;
    bool starved; // an include failed for want of memory, which is no fault of the source
} glslang;

static cm_status load_glslang(void) {
    if (glslang.loaded) return CM_OK;
    void *library = cm_library_open(cm_settings.compiler_limits);
#define LOAD(name)                                                                                 \
    glslang.name =                                                                                 \
        library ? (__typeof__(glslang.name))cm_library_function(library, "glslang_" #name) : NULL; \
    if (!glslang.name) goto failed;
    LOAD(default_resource)
    library = cm_library_open(cm_settings.compiler);
    FUNCTIONS(LOAD)
    glslang.loaded = glslang.initialize_process();
    if (glslang.loaded) return CM_OK;
failed:
    return cm_fail(CM_FAILED, "cannot load the shader compiler: %s", cm_library_error());
}

static const cm_shader_file *find_file(const char *path) {
    for (const cm_shader_file *file = cm_shader_files; file->path; file++)
        if (strcmp(file->path, path) == 0) return file;
    return NULL;
}

const char *cm_shader_text(const char *path) {
    const cm_shader_file *file = find_file(path);
    return file ? file->text : NULL;
}

// `context` is the launch's source, or NULL.
static glsl_include_result_t *include_file(void *context, const char *path, const char *includer,
                                           size_t depth) {
    (void)includer, (void)depth;
    const cm_shader_file source = {"source", context};
    const cm_shader_file *file =
        context && strcmp(path, source.path) == 0 ? &source : find_file(path);
    glsl_include_result_t *result = file ? cm_malloc(sizeof *result) : NULL;
    glslang.starved |= file && !result;
    if (result) *result = (glsl_include_result_t){file->path, file->text, strlen(file->text)};
    return result;
}

static int free_include(void *context, glsl_include_result_t *result) {
    (void)context;
    cm_free(result);
    return 0;
}

static glslang_input_t describe_input(const char *text, const char *source, bool vulkan13) {
    return (glslang_input_t){
        .language = GLSLANG_SOURCE_GLSL,
        .stage = GLSLANG_STAGE_COMPUTE,
        .client = GLSLANG_CLIENT_VULKAN,
        .client_version = vulkan13 ? GLSLANG_TARGET_VULKAN_1_3 : GLSLANG_TARGET_VULKAN_1_2,
        .target_language = GLSLANG_TARGET_SPV,
        .target_language_version = vulkan13 ? GLSLANG_TARGET_SPV_1_6 : GLSLANG_TARGET_SPV_1_5,
        .code = text,
        .default_version = 460,
        .default_profile = GLSLANG_NO_PROFILE,
        .messages = GLSLANG_MSG_DEFAULT_BIT,
        .resource = glslang.default_resource(),
        .callbacks = {include_file, include_file, free_include},
        .callbacks_ctx = (void *)source,
    };
}

static cm_status translate(const cm_launch *launch, const cm_shader_file *file,
                           const char *preamble, uint32_t **out_words, size_t *out_count) {
    const glslang_input_t input =
        describe_input(file->text, launch->source, launch->tier != CM_TIER_PORTABLE);
    glslang_shader_t *shader = glslang.shader_create(&input);
    glslang_program_t *program = glslang.program_create();
    glslang.shader_set_preamble(shader, preamble);
    glslang.starved = false;

    const char *log = NULL;
    cm_status status = CM_OK;
    if (!glslang.shader_preprocess(shader, &input) || !glslang.shader_parse(shader, &input)) {
        log = glslang.shader_get_info_log(shader);
        goto done;
    }
    glslang.program_add_shader(program, shader);
    if (!glslang.program_link(program, GLSLANG_MSG_SPV_RULES_BIT | GLSLANG_MSG_VULKAN_RULES_BIT)) {
        log = glslang.program_get_info_log(program);
        goto done;
    }
    // glslang lets some of a user's text through that Vulkan forbids, and that crashes drivers.
    glslang_spv_options_t options = {.disable_optimizer = true, .validate = launch->source != NULL};
    glslang.program_SPIRV_generate_with_options(program, GLSLANG_STAGE_COMPUTE, &options);
    const char *remarks = glslang.program_SPIRV_get_messages(program);
    log = remarks ? strstr(remarks, "error: ") : NULL;
    if (log) goto done;
    *out_count = glslang.program_SPIRV_get_size(program);
    status = cm_check_arguments(launch, glslang.program_SPIRV_get_ptr(program), *out_count);
    if (status != CM_OK) goto done;
    *out_words = cm_malloc(*out_count * sizeof **out_words);
    if (*out_words)
        memcpy(*out_words, glslang.program_SPIRV_get_ptr(program), *out_count * sizeof **out_words);
    else
        status = cm_no_host_memory();
done:
    if (log && glslang.starved)
        status = cm_no_host_memory();
    else if (log)
        status = cm_fail(CM_COMPILE_FAILED, "%s does not compile:\n%s", file->path, log);
    glslang.program_delete(program);
    glslang.shader_delete(shader);
    return status;
}

cm_status cm_compile(const cm_launch *launch, uint32_t **out_words, size_t *out_count) {
    const cm_shader_file *file = find_file(launch->file);
    if (!file) return cm_fail(CM_COMPILE_FAILED, "there is no shader %s", launch->file);
    char preamble[CM_MAX_DEFINES_SIZE + sizeof launch->device->feature_defines +
                  128 * (size_t)(CM_DTYPE_COUNT + 1)];
    size_t size = 0;
    for (int id = 0; id < CM_DTYPE_COUNT; id++) {
        const cm_dtype_info *row = &cm_dtypes[id];
        size += (size_t)snprintf(preamble + size, sizeof preamble - size,
                                 "#define id_%s %d\n#define value_%s %s\n#define size_%s %d\n",
                                 row->tag, id, row->tag, row->glsl, row->tag, row->size);
    }
    bool broken = cm_debug_option("broken_tier", -1) == launch->tier;
    // Parsing float64's functions takes a third of the time, so only kernels that name it get them.
    snprintf(preamble + size, sizeof preamble - size, "%s%s#define USES_FLOAT64 %d\n%s%s\n",
             broken ? "#define main broken\n" : "",
             cm_debug_option("wrong_arguments", 0) ? "#define WIDE_INDEX 1\n" : "",
             strstr(launch->defines, cm_dtypes[CM_FLOAT64].tag) != NULL,
             launch->device->feature_defines, launch->defines);
    // glslang's C interface promises nothing about threads.
    cm_mutex_lock(CM_COMPILER_MUTEX);
    cm_status status = load_glslang();
    if (status == CM_OK) status = translate(launch, file, preamble, out_words, out_count);
    cm_mutex_unlock(CM_COMPILER_MUTEX);
    return status;
}

static cm_status expand(const char *text, char **out_text) {
    const glslang_input_t input = describe_input(text, NULL, false);
    glslang_shader_t *shader = glslang.shader_create(&input);
    cm_status status = CM_OK;
    if (glslang.shader_preprocess(shader, &input)) {
        *out_text = cm_copy_text(glslang.shader_get_preprocessed_code(shader));
        if (!*out_text) status = cm_no_host_memory();
    } else {
        status = cm_fail(CM_COMPILE_FAILED, "%s", glslang.shader_get_info_log(shader));
    }
    glslang.shader_delete(shader);
    return status;
}

cm_status cm_expand_macros(const char *text, char **out_text) {
    cm_mutex_lock(CM_COMPILER_MUTEX);
    cm_status status = load_glslang();
    if (status == CM_OK) status = expand(text, out_text);
    cm_mutex_unlock(CM_COMPILER_MUTEX);
    return status;
}
