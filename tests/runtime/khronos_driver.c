// A mock of cl_khr_cooperative_matrix, as a layer that OpenCL's loader puts
// before a real driver. It runs the SPIR-V that it is given, by rewriting each
// instruction as a line of OpenCL C.
//   MOCK_SHAPE    "M N K SUBGROUP"
//   MOCK_FOLDER   takes each module as NUMBER.spv, and the source before it as
//   NUMBER.cl MOCK_FAULT    a word that has_fault looks for, or the name of a
//   function to leave out
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// Places in the loader's table, so that this needs no headers of OpenCL.
enum { DEVICE_INFO = 3, FROM_SOURCE = 26, COMPILE = 98, FUNCTION_ADDRESS = 107, FROM_IL = 138 };
enum { SUBGROUP_INFO = 142, TABLE_SIZE = 149, INVALID_VALUE = -30 };
static void *const *driver, *table[TABLE_SIZE];
#define DRIVER(place, function) ((__typeof__(function) *)driver[place])

static uint32_t m, n, k, subgroup;
static const char *last_source;

static int has_fault(const char *word) {
    return strcmp(getenv("MOCK_FAULT") ?: "", word) == 0;
}

static int answer(const void *value, size_t size, size_t room, void *out, size_t *out_size) {
    if (out && room < size) return INVALID_VALUE;
    if (out) memcpy(out, value, size);
    if (out_size) *out_size = size;
    return 0;
}

// ---- Questions ----

static int device_info(void *device, uint32_t question, size_t room, void *out, size_t *out_size) {
    if (question == 0x107A || question == 0x107B) // pointer alignment, stride multiple
        return answer(&(uint32_t){has_fault("alignment") ? 64 : 8}, 4, room, out, out_size);
    if (question == 0x102D && has_fault("version")) return answer("6.0", 4, room, out, out_size);
    if (question != 0x1030) // extensions
        return DRIVER(DEVICE_INFO, device_info)(device, question, room, out, out_size);
    char names[16384] = "";
    DRIVER(DEVICE_INFO, device_info)(device, question, sizeof names - 64, names, NULL);
    strcat(names, has_fault("name") ? " cl_khr_cooperative_matrix2" : " cl_khr_cooperative_matrix");
    return answer(names, strlen(names) + 1, room, out, out_size);
}

static int matrix_info(void *device, uint32_t question, size_t input_size, const uint32_t *input,
                       size_t room, void *out, size_t *out_size) {
    enum { F16, F32, I8 = 3, I32 = 5 };
    const uint32_t variants[][8] = {
        {m, n, 32, I8, I8, I32, I32},    {m, n, k, F16, F16, F16, F16},
        {64, 64, k, F16, F16, F32, F32}, {m, n, k, F16, F16, F32, F32, 1},
        {m, n, k, F16, F16, F32, F32},
    };
    if (question != 0x1079 || input_size != 4 || *input != subgroup) return INVALID_VALUE;
    return answer(variants, sizeof variants, room, out, out_size);
}

static void *function_address(void *platform, const char *name) {
    if (strcmp(name, "clGetDeviceCooperativeMatrixInfoKHR") == 0) return matrix_info;
    return DRIVER(FUNCTION_ADDRESS, function_address)(platform, name);
}

// PoCL gives a kernel the size that it asks for, but does not report it.
static int subgroup_info(void *kernel, void *device, uint32_t question, size_t input_size,
                         const void *input, size_t room, void *out, size_t *out_size) {
    size_t size = has_fault("subgroup") ? 2 * subgroup : subgroup;
    return question == 0x2033 ? answer(&size, sizeof size, room, out, out_size) : INVALID_VALUE;
}

// ---- Programs ----

// A matrix is dealt out to the lanes row by row, from the last lane to the
// first.
static const char prelude[] =
    "#define INT16 ushort\n#define INT32 uint\n#define FLOAT16 ushort\n#define "
    "FLOAT32 float\n"
    "#define SPACE4 local\n#define SPACE5 global\n#define SPACE7 private\n"
    "#define ROWS(x) (sizeof *x.shape / sizeof **x.shape)\n#define COLUMNS(x) "
    "sizeof **x.shape\n"
    "#define EACH(x) for (uint e = 0; e < sizeof x.e / sizeof *x.e; e++)\n"
    "#define PLACE (e * LANES + LANES - 1 - get_sub_group_local_id())\n"
    "#define ROW(x) PLACE / COLUMNS(x)\n#define COLUMN(x) PLACE % COLUMNS(x)\n"
    "#define AT(x, layout, stride) (layout ? COLUMN(x) * stride + ROW(x) "
    ": ROW(x) * stride + COLUMN(x))\n"
    "#define GATHER(all, x) float all[ROWS(x) * COLUMNS(x)]; "
    "for (uint i = 0; i < ROWS(x) * COLUMNS(x); i++) all[i] = "
    "sub_group_broadcast("
    "vload_half(i / LANES, (half *)x.e), LANES - 1 - i % LANES);\n";

// By opcode. $1 is the first operand.
static const char *const lines[4460] = {
    [10] = "",                                         // Extension
    [14] = "",                                         // MemoryModel
    [17] = "",                                         // Capability
    [19] = "typedef void t$1;",                        // TypeVoid
    [21] = "typedef INT$2 t$1;",                       // TypeInt
    [22] = "typedef FLOAT$2 t$1;",                     // TypeFloat
    [32] = "typedef SPACE$2 t$3 *t$1;",                // TypePointer
    [33] = "",                                         // TypeFunction
    [43] = "#define v$2 $3",                           // Constant
    [54] = "t$1 v$2(",                                 // Function
    [55] = "t$1 v$2",                                  // FunctionParameter
    [56] = "}",                                        // FunctionEnd
    [59] = "__typeof__(*(t$1)0) s$2; t$1 v$2 = &s$2;", // Variable
    [61] = "t$1 v$2 = *v$3;",                          // Load
    [62] = "*v$1 = v$2;",                              // Store
    [65] = "t$1 v$2 = &v$3->e[v$4];",                  // AccessChain
    [70] = "t$1 v$2 = v$3 + v$4;",                     // InBoundsPtrAccessChain
    [71] = "#define v$1 ",                             // Decorate
    [80] = "t$1 v$2; EACH(v$2) v$2.e[e] = v$3;",       // CompositeConstruct
    [113] = "t$1 v$2 = v$3;",                          // UConvert
    [124] = "t$1 v$2 = __builtin_astype(v$3, t$1);",   // Bitcast
    [194] = "t$1 v$2 = v$3 >> v$4;",                   // ShiftRightLogical
    [196] = "t$1 v$2 = v$3 << v$4;",                   // ShiftLeftLogical
    [197] = "t$1 v$2 = v$3 | v$4;",                    // BitwiseOr
    [248] = ") {",                                     // Label
    [253] = "return;",                                 // Return
    // A cooperative matrix's type, load, store and multiply-add.
    [4456] = "typedef struct { t$2 e[v$4 * v$5 / LANES]; char "
             "(*shape)[v$4][v$5]; } t$1;",
    [4457] = "t$1 v$2; EACH(v$2) v$2.e[e] = v$3[AT(v$2, v$4, v$5)];",
    [4458] = "EACH(v$2) v$1[AT(v$2, v$3, v$4)] = v$2.e[e];",
    [4459] = "GATHER(a, v$3) GATHER(b, v$4) t$1 v$2 = v$5;"
             "EACH(v$2) for (uint i = FIRST_TERM; i < ROWS(v$4); i++) v$2.e[e] += "
             "a[ROW(v$2) * ROWS(v$4) + i] * b[i * COLUMNS(v$2) + COLUMN(v$2)];",
};

static void rewrite(const uint32_t *at, const uint32_t *end, FILE *out) {
    fprintf(out, "#define LANES %u\n#define FIRST_TERM %d\n%s", subgroup, has_fault("sums"),
            prelude);
    for (uint32_t previous = 0; at < end; previous = *at & 0xFFFF, at += *at >> 16) {
        uint32_t opcode = *at & 0xFFFF;
        if (opcode == 55 && previous == 55) fputs(",", out);
        for (const char *c = (opcode < 4460 ? lines[opcode] : NULL) ?: "#error"; *c; c++)
            if (*c == '$')
                fprintf(out, "%u", at[*++c - '0']);
            else
                fputc(*c, out);
        const char *name = (const char *)&at[3]; // of an exported function
        if (opcode == 71) fputs(has_fault(name) ? "missing" : name, out);
        fputs("\n", out);
    }
}

static void record(int number, const char *suffix, const void *data, size_t size) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%d.%s", getenv("MOCK_FOLDER"), number, suffix);
    FILE *file = fopen(path, "wb");
    fwrite(data, 1, size, file);
    fclose(file);
}

static void *from_source(void *context, uint32_t count, const char **texts, const size_t *sizes,
                         int *out_code) {
    last_source = *texts;
    return DRIVER(FROM_SOURCE, from_source)(context, count, texts, sizes, out_code);
}

static void *from_il(void *context, const uint32_t *words, size_t size, int *out_code) {
    static int count;
    record(count, "cl", last_source, strlen(last_source));
    record(count++, "spv", words, size);
    *out_code = INVALID_VALUE;
    if (has_fault("module")) return NULL;
    char *text;
    size_t length;
    FILE *out = open_memstream(&text, &length);
    rewrite(words + 5, words + size / 4, out);
    fclose(out);
    void *program = from_source(context, 1, (const char **)&text, NULL, out_code);
    free(text);
    return program;
}

// The rewritten module needs subgroup functions too.
static int compile(void *program, uint32_t count, void *devices, const char *options,
                   uint32_t header_count, void *headers, void *names, void *notify, void *data) {
    return DRIVER(COMPILE, compile)(program, count, devices, *options ? options : "-cl-std=CL3.0",
                                    header_count, headers, names, notify, data);
}

// ---- The layer ----

int clGetLayerInfo(uint32_t question, size_t room, void *out, size_t *out_size) {
    return question == 0x4240 ? answer(&(uint32_t){100}, 4, room, out, out_size) : INVALID_VALUE;
}

int clInitLayer(uint32_t count, void *const *target, uint32_t *out_count, void ***out_table) {
    sscanf(getenv("MOCK_SHAPE"), "%u %u %u %u", &m, &n, &k, &subgroup);
    driver = target;
    table[DEVICE_INFO] = device_info;
    table[FUNCTION_ADDRESS] = function_address;
    table[SUBGROUP_INFO] = subgroup_info;
    table[FROM_SOURCE] = from_source;
    table[FROM_IL] = from_il;
    table[COMPILE] = compile;
    *out_count = TABLE_SIZE;
    *out_table = table;
    return 0;
}
