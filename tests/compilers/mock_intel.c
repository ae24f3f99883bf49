// Preloaded, this shows Mesa's Intel driver a GPU that is not there, as Mesa's
// own shims do for AMD and NVIDIA. It answers just enough of the i915 interface
// to open a device and compile. MOCK_INTEL is "PCI id in hexadecimal,
// subslices, units in each, 1 if it has its own memory".
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <i915_drm.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xf86drm.h>

#define NEXT(function) ((__typeof__(function) *)dlsym(RTLD_NEXT, #function))
enum { MOST_OBJECTS = 1 << 20, PAGE = 1 << 16 };
#define MEMORY (12ULL << 30)
#define ADDRESS_SPACE (1ULL << 48)

static char node[] = "/mock/render";
static unsigned pci_id, subslices, units, discrete;
static int file; // sparse; it stands for the device and holds every object
static ino_t file_id;
static uint64_t object_ends[MOST_OBJECTS] = {PAGE};
static uint32_t object_count;

__attribute__((constructor)) static void start(void) {
    const char *text = getenv("MOCK_INTEL");
    if (!text || sscanf(text, "%x,%u,%u,%u", &pci_id, &subslices, &units, &discrete) != 4) abort();
    struct stat facts;
    file = memfd_create("gpu", MFD_CLOEXEC);
    if (ftruncate(file, 1LL << 42) || fstat(file, &facts)) abort();
    file_id = facts.st_ino;
}

// ---- libdrm ----

int drmGetDevices2(uint32_t flags, drmDevicePtr devices[], int room) {
    static char *nodes[DRM_NODE_MAX] = {node, node, node};
    static drmPciBusInfo bus;
    static drmPciDeviceInfo chip = {.vendor_id = 0x8086, .revision_id = 8};
    static drmDevice device = {.nodes = nodes,
                               .available_nodes = 1 << DRM_NODE_RENDER,
                               .bustype = DRM_BUS_PCI,
                               .businfo.pci = &bus,
                               .deviceinfo.pci = &chip};
    chip.device_id = (uint16_t)pci_id;
    if (devices) devices[0] = &device;
    return 1;
}

int drmGetDevice2(int descriptor, uint32_t flags, drmDevicePtr *device) {
    return drmGetDevices2(flags, device, 1) - 1;
}

drmVersionPtr drmGetVersion(int descriptor) {
    static drmVersion version = {
        .version_major = 1, .version_minor = 6, .name_len = 4, .name = "i915"};
    return &version;
}

void drmFreeDevice(drmDevicePtr *device) {}
void drmFreeDevices(drmDevicePtr devices[], int count) {}
void drmFreeVersion(drmVersionPtr version) {}

// ---- The kernel ----

int stat64(const char *path, struct stat64 *facts) {
    return strcmp(path, node) ? NEXT(stat64)(path, facts) : fstat64(file, facts);
}

int open64(const char *path, int flags, unsigned mode) {
    return strcmp(path, node) ? NEXT(open64)(path, flags, mode) : dup(file);
}

static void answer_query(struct drm_i915_query_item *item) {
    union {
        unsigned char bytes[1024];
        struct drm_i915_query_topology_info topology;
        struct drm_i915_query_engine_info engines;
        struct drm_i915_query_memory_regions memory;
    } answer = {0};
    switch (item->query_id) {
    case DRM_I915_QUERY_TOPOLOGY_INFO:
    case DRM_I915_QUERY_GEOMETRY_SUBSLICES:
        // Masks of one slice, of its subslices, and of the units in each.
        answer.topology = (struct drm_i915_query_topology_info){.max_slices = 1,
                                                                .max_subslices = subslices,
                                                                .max_eus_per_subslice = units,
                                                                .subslice_offset = 1,
                                                                .subslice_stride = 4,
                                                                .eu_offset = 5,
                                                                .eu_stride = units / 8};
        answer.topology.data[0] = 1;
        memcpy(answer.topology.data + 1, &(uint64_t){(1ULL << subslices) - 1}, 4);
        memset(answer.topology.data + 5, 0xFF, subslices * units / 8);
        break;
    case DRM_I915_QUERY_ENGINE_INFO: answer.engines.num_engines = 1; break;
    case DRM_I915_QUERY_MEMORY_REGIONS:
        answer.memory.num_regions = 1 + discrete;
        for (uint16_t kind = 0; kind <= discrete; kind++)
            answer.memory.regions[kind] = (struct drm_i915_memory_region_info){
                .region.memory_class = kind, .probed_size = MEMORY, .unallocated_size = MEMORY};
        break;
    default: item->length = -EINVAL; return;
    }
    if (item->length) memcpy((void *)item->data_ptr, &answer, sizeof answer);
    item->length = sizeof answer;
}

static int parameter(int name) {
    switch (name) {
    case I915_PARAM_CHIPSET_ID: return (int)pci_id;
    case I915_PARAM_CS_TIMESTAMP_FREQUENCY: return 19200000;
    case I915_PARAM_MMAP_GTT_VERSION: return 4;
    default: return name != I915_PARAM_PERF_REVISION;
    }
}

#define AS(type) ((struct type *)argument)

int ioctl(int descriptor, unsigned long request, void *argument) {
    struct stat facts;
    if (fstat(descriptor, &facts) || facts.st_ino != file_id)
        return NEXT(ioctl)(descriptor, request, argument);
    switch ((uint32_t)request) {
    case DRM_IOCTL_GET_CAP: AS(drm_get_cap)->value = 1; break;
    case DRM_IOCTL_I915_GETPARAM:
        *AS(drm_i915_getparam)->value = parameter(AS(drm_i915_getparam)->param);
        break;
    case DRM_IOCTL_I915_QUERY:
        for (uint32_t i = 0; i < AS(drm_i915_query)->num_items; i++)
            answer_query((struct drm_i915_query_item *)AS(drm_i915_query)->items_ptr + i);
        break;
    case DRM_IOCTL_I915_GEM_CREATE:
    case DRM_IOCTL_I915_GEM_CREATE_EXT:
        object_ends[object_count + 1] =
            object_ends[object_count] + (AS(drm_i915_gem_create)->size / PAGE + 1) * PAGE;
        AS(drm_i915_gem_create)->handle = ++object_count;
        break;
    case DRM_IOCTL_I915_GEM_MMAP_OFFSET:
        AS(drm_i915_gem_mmap_offset)->offset =
            object_ends[AS(drm_i915_gem_mmap_offset)->handle - 1];
        break;
    case DRM_IOCTL_I915_GEM_CONTEXT_GETPARAM:
        AS(drm_i915_gem_context_param)->value = ADDRESS_SPACE;
        break;
    case DRM_IOCTL_I915_GEM_GET_APERTURE:
        AS(drm_i915_gem_get_aperture)->aper_size = ADDRESS_SPACE;
        AS(drm_i915_gem_get_aperture)->aper_available_size = ADDRESS_SPACE;
        break;
    case DRM_IOCTL_I915_GEM_CONTEXT_CREATE:
    case DRM_IOCTL_I915_GEM_CONTEXT_CREATE_EXT:
    case DRM_IOCTL_SYNCOBJ_CREATE: *(uint32_t *)argument = 1; break; // the new handle comes first
    default:
        // A virtual GPU's requests are numbered last, and Mesa tries them.
        if (_IOC_NR(request) >= 0xF0 || _IOC_NR(request) == DRM_COMMAND_END - 1)
            return errno = EINVAL, -1;
    }
    return 0;
}
