"""A stand-in for a user's renderer: a script that runs compute shaders, and never imports coopml.

`python renderer.py THREADS SHADER...` runs each .spv through Vulkan itself, and each .slang through
slangpy. Bindings 0 and 1 hold the files `weights` and `rows`. Binding 2 is as large as the file
`results`, and is then written to SHADER.out.
"""

import ctypes
import struct
import sys
from pathlib import Path

NAMES = "weights", "rows", "results"
STORAGE_BUFFER, COMPUTE_STAGE, HOST_VISIBLE_AND_COHERENT = 7, 0x20, 6
alive = []


def pointer(layout, *values):
    """The address of a C struct with these members."""
    alive.append(ctypes.create_string_buffer(struct.pack(f"{layout}0P", *values)))
    return ctypes.addressof(alive[-1])


def info(structure_type, layout="", *values):
    return pointer(f"IP{layout}", structure_type, 0, *values)


def call(name, *arguments):
    result = getattr(ctypes.CDLL("libvulkan.so.1"), name)(*map(ctypes.c_uint64, arguments))
    assert result == 0 or name.startswith(("vkCmd", "vkGet", "vkUpdate")), (name, result)


def get(name, *arguments, layout="P"):
    """What a function writes through its last argument."""
    out = ctypes.create_string_buffer(1024)
    call(name, *arguments, ctypes.addressof(out))
    values = struct.unpack_from(layout, out)
    return values if len(values) > 1 else values[0]


def mapped_buffer(physical, device, data):
    buffer = get("vkCreateBuffer", device, info(12, "IQIIIP", 0, len(data), 0x20, 0, 0, 0), 0)
    size, _, allowed = get("vkGetBufferMemoryRequirements", device, buffer, layout="QQI")
    count, *types = get("vkGetPhysicalDeviceMemoryProperties", physical, layout="65I")
    flags = HOST_VISIBLE_AND_COHERENT
    kind = next(k for k in range(count) if allowed >> k & 1 and types[2 * k] & flags == flags)
    memory = get("vkAllocateMemory", device, info(5, "QI", size, kind), 0)
    call("vkBindBufferMemory", device, buffer, memory, 0)
    address = get("vkMapMemory", device, memory, 0, size, 0)
    ctypes.memmove(address, data, len(data))
    return pointer("PQQ", buffer, 0, len(data)), address


def run_spirv(path, threads, contents):
    """On Vulkan 1.0, with no feature or extension."""
    instance = get("vkCreateInstance", info(1, "IPIPIP", 0, 0, 0, 0, 0, 0), 0)
    physical, *_ = get("vkEnumeratePhysicalDevices", instance, pointer("I", 64), layout="64P")
    queues = info(2, "IIIP", 0, 0, 1, pointer("f", 1))
    device = get("vkCreateDevice", physical, info(3, "IIPIPIPP", 0, 1, queues, 0, 0, 0, 0, 0), 0)

    def create(kind, *description):
        return get(f"vkCreate{kind}", device, info(*description), 0)

    bindings = [x for k in range(3) for x in (k, STORAGE_BUFFER, 1, COMPUTE_STAGE, 0)]
    sets = pointer(
        "P", create("DescriptorSetLayout", 32, "IIP", 0, 3, pointer("IIIIP" * 3, *bindings))
    )
    pool = create("DescriptorPool", 33, "IIIP", 0, 1, 1, pointer("II", STORAGE_BUFFER, 3))
    bound = get("vkAllocateDescriptorSets", device, info(34, "PIP", pool, 1, sets))
    for binding, data in enumerate(contents):
        whole, address = mapped_buffer(physical, device, data)
        write = info(35, "PIIIIPPP", bound, binding, 0, 1, STORAGE_BUFFER, 0, whole, 0)
        call("vkUpdateDescriptorSets", device, 1, write, 0, 0)

    code = path.read_bytes()
    module = create("ShaderModule", 16, "INP", 0, len(code), pointer(f"{len(code)}s", code))
    layout = create("PipelineLayout", 30, "IIPIP", 0, 1, sets, 0, 0)
    stage = 18, 0, 0, COMPUTE_STAGE, module, pointer("5s", b"main"), 0
    description = info(29, "I0PIPIIPPPPPi", 0, *stage, layout, 0, 0)
    pipeline = get("vkCreateComputePipelines", device, 0, 1, description, 0)

    commands = info(40, "PII", create("CommandPool", 39, "II", 0, 0), 0, 1)
    commands = get("vkAllocateCommandBuffers", device, commands)
    call("vkBeginCommandBuffer", commands, info(42, "IP", 0, 0))
    call("vkCmdBindPipeline", commands, 1, pipeline)
    call("vkCmdBindDescriptorSets", commands, 1, layout, 0, 1, pointer("P", bound), 0, 0)
    call("vkCmdDispatch", commands, threads // 64, 1, 1)
    call("vkEndCommandBuffer", commands)
    queue = get("vkGetDeviceQueue", device, 0, 0)
    call("vkQueueSubmit", queue, 1, info(4, "IPPIPIP", 0, 0, 0, 1, pointer("P", commands), 0, 0), 0)
    call("vkQueueWaitIdle", queue)
    return ctypes.string_at(address, len(contents[-1]))


def run_slang(path, threads, contents):
    import numpy as np
    import slangpy

    device = slangpy.Device(slangpy.DeviceType.vulkan, enable_hot_reload=False)
    usage = slangpy.BufferUsage.shader_resource | slangpy.BufferUsage.unordered_access
    buffers = [
        device.create_buffer(usage=usage, data=np.frombuffer(x, np.uint32).copy()) for x in contents
    ]
    module = device.load_module_from_source(path.stem, path.read_text())
    kernel = device.create_compute_kernel(
        device.link_program([module], [module.entry_point("main")])
    )
    names = [each.name for each in kernel.program.layout.parameters]
    kernel.dispatch([threads, 1, 1], vars=dict(zip(names, buffers, strict=True)))
    return buffers[-1].to_numpy().tobytes()


if __name__ == "__main__":
    for path in map(Path, sys.argv[2:]):
        run = run_spirv if path.suffix == ".spv" else run_slang
        results = run(path, int(sys.argv[1]), [Path(name).read_bytes() for name in NAMES])
        Path(f"{path}.out").write_bytes(results)
