// The files of shaders/, which the build embeds.
#pragma once

#include <stddef.h>

typedef struct {
    const char *path; // relative to shaders/
    const char *text;
} cm_shader_file;

// Ends with a null path.
extern const cm_shader_file cm_shader_files[];
