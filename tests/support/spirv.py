"""Checks a compiled kernel against a description from vendors.py, as a driver would expect."""

import re
import subprocess
from collections import defaultdict

# The features that each capability needs, beyond the baseline. Any other capability is a fault.
_CAPABILITIES = {
    "Shader": [],
    "PhysicalStorageBufferAddresses": [],
    "GroupNonUniform": [],
    "GroupNonUniformShuffle": [
        "cooperativeMatrix"
    ],  # Asked of the driver, and all of these have it.
    "GroupNonUniformBallot": ["cooperativeMatrix"],
    "GroupNonUniformArithmetic": ["cooperativeVector"],  # That tier asks for these two.
    "GroupNonUniformVote": ["cooperativeVector"],
    "ReplicatedCompositesEXT": ["shaderReplicatedComposites"],
    "CooperativeVectorNV": ["cooperativeVector"],
    "DenormPreserve": [],  # These three are checked for each width, with the execution modes.
    "SignedZeroInfNanPreserve": [],
    "RoundingModeRTE": [],
    "Int8": ["shaderInt8"],
    "Int16": ["shaderInt16"],
    "Int64": ["shaderInt64"],
    "Float16": ["shaderFloat16"],
    "Float64": ["shaderFloat64"],
    "StorageBuffer8BitAccess": ["storageBuffer8BitAccess"],
    "StorageBuffer16BitAccess": ["storageBuffer16BitAccess"],
    "AtomicFloat32AddEXT": ["shaderBufferFloat32AtomicAdd"],
    "VulkanMemoryModel": ["vulkanMemoryModel"],
    "BFloat16TypeKHR": ["shaderBFloat16Type"],
    "BFloat16CooperativeMatrixKHR": ["shaderBFloat16CooperativeMatrix"],
    "CooperativeMatrixKHR": ["cooperativeMatrix"],
    "CooperativeMatrixConversionsNV": ["cooperativeMatrixConversions"],
    "CooperativeMatrixPerElementOperationsNV": ["cooperativeMatrixPerElementOperations"],
    # Newer tools give the same number this name.
    "CooperativeMatrixPerElementOperationsEXT": ["cooperativeMatrixPerElementOperations"],
    "CooperativeMatrixTensorAddressingNV": ["cooperativeMatrixTensorAddressing"],
    "TensorAddressingNV": ["cooperativeMatrixTensorAddressing"],
}
_VENDOR_EXTENSIONS = {
    "SPV_NV_cooperative_matrix2",
    "SPV_NV_cooperative_vector",
    "SPV_EXT_replicated_composites",
    "SPV_NV_tensor_addressing",
    "SPV_EXT_shader_atomic_float_add",
}
_WORKGROUP_SCOPE = 2
_INSTRUCTION = re.compile(r"\n(?:(%\d+) = )?Op(\w+) ?(.*)")


class Kernel:
    """A SPIR-V file that csrc/gpu/mimic.c wrote, and the defines beside it."""

    def __init__(self, path):
        self.path, self.defines = path, path.with_suffix(".txt").read_text()
        self.file = self.defines.split()[1]
        # Only the matrix tiers pin a size, and they are compiled for a later Vulkan.
        pinned = re.search(r"#define SUBGROUP_SIZE (\d+)", self.defines)
        self.subgroup_size = int(pinned[1]) if pinned else None

    def faults(self, device):
        """Yields each way in which the kernel is invalid on the device."""
        target = "vulkan1.3" if self.subgroup_size else "vulkan1.2"
        command = ["spirv-val", "--target-env", target, self.path]
        verdict = subprocess.run(command, capture_output=True, text=True, check=False)
        if verdict.returncode != 0:
            yield verdict.stderr.strip()
        module, facts = _Module(self.path), defaultdict(int, device.facts)
        yield from _missing_features(module, facts)
        yield from _broken_limits(module, facts, self.subgroup_size)
        yield from _unlisted_matrices(module, device.shapes)


class _Module:
    def __init__(self, path):
        self.by_name, self.by_id = defaultdict(list), {}
        text = subprocess.check_output(["spirv-dis", "--raw-id", "--no-indent", path], text=True)
        if "OpCooperativeMatrixMulAddKHR" not in text:  # Then only the declarations matter.
            text = text.partition("= OpFunction ")[0]
        for result, name, operands in _INSTRUCTION.findall(text):
            self.by_id[result] = (name, *operands.split())
            self.by_name[name].append(self.by_id[result][1:])

    def number(self, operand):
        return int(self.by_id[operand][2] if operand.startswith("%") else operand)

    def workgroup(self):
        modes = self.by_name["ExecutionMode"] + self.by_name["ExecutionModeId"]
        (sizes,) = [sizes for _, mode, *sizes in modes if mode.startswith("LocalSize")]
        return [self.number(size) for size in sizes]

    def decoration(self, name, *target):
        """The value of a decoration of a type, or of one of its members."""
        lines = self.by_name["Decorate"] + self.by_name["MemberDecorate"]
        return next((int(line[-1]) for line in lines if line[:-1] == (*target, name)), None)

    def size(self, type_id):
        match self.by_id[type_id]:
            case ("TypeInt" | "TypeFloat", bits, *_):
                return int(bits) // 8
            case ("TypeBool",):
                return 4
            case ("TypePointer", *_):
                return 8
            case ("TypeVector", element, count):
                return self.size(element) * int(count)
            case ("TypeArray", element, count):
                stride = self.decoration("ArrayStride", type_id) or self.size(element)
                return stride * self.number(count)
            case ("TypeStruct", *members):
                offset = self.decoration("Offset", type_id, str(len(members) - 1))
                return (offset or sum(map(self.size, members[:-1]))) + self.size(members[-1])
        raise NotImplementedError(self.by_id[type_id])

    def bytes_in(self, storage_class):
        pointers = [line[0] for line in self.by_name["Variable"] if line[1] == storage_class]
        return sum(self.size(self.by_id[pointer][2]) for pointer in pointers)

    def tag(self, type_id):
        """A scalar type's name, as in shaders/core/dtypes.glsl."""
        name, bits, *rest = self.by_id[type_id]
        if name == "TypeInt":
            return ("i" if rest == ["1"] else "u") + bits
        return ("bf" if rest == ["BFloat16KHR"] else "f") + bits

    def matrix(self, operands):
        """A matrix type's (workgroup size or 0, use, dtype, rows, columns)."""
        scope, rows, columns, use = map(self.number, operands[1:])
        threads = self.workgroup()[0] if scope == _WORKGROUP_SCOPE else 0
        return threads, "ABC"[use], self.tag(operands[0]), rows, columns


def _missing_features(module, facts):
    for (capability,) in module.by_name["Capability"]:
        if not all(facts[name] for name in _CAPABILITIES.get(capability, ["unknown"])):
            yield f"no feature backs the capability {capability}"
    for (quoted,) in module.by_name["Extension"]:
        if not quoted.startswith('"SPV_KHR_') and quoted.strip('"') not in _VENDOR_EXTENSIONS:
            yield f"coopml enables nothing that allows {quoted}"
    for _, mode, *operands in module.by_name["ExecutionMode"]:
        if mode != "LocalSize" and not facts[f"shader{mode}Float{operands[0]}"]:
            yield f"no property backs the mode {mode} {operands[0]}"


def _broken_limits(module, facts, subgroup_size):
    threads, height, depth = module.workgroup()
    shared = module.bytes_in("Workgroup")
    if any(module.matrix(each)[0] for each in module.by_name["TypeCooperativeMatrixKHR"]):
        shared += facts["cooperativeMatrixWorkgroupScopeReservedSharedMemory"]
    for limit, used in {
        "maxComputeWorkGroupInvocations": threads * height * depth,
        "maxComputeSharedMemorySize": shared,
        "maxPushConstantsSize": module.bytes_in("PushConstant"),
    }.items():
        if used > facts[limit]:
            yield f"{used} is over the {limit} of {facts[limit]}"
    if subgroup_size and not facts["minSubgroupSize"] <= subgroup_size <= facts["maxSubgroupSize"]:
        yield f"there are no subgroups of {subgroup_size}"
    if subgroup_size and threads % subgroup_size:
        yield f"{threads} threads are not whole subgroups of {subgroup_size}"


def _is_listed(matrix, shape):
    threads, use, dtype, *sides = matrix
    listed_dtype, *listed_sides = {
        "A": (shape.operand, shape.m, shape.k),
        "B": (shape.operand, shape.k, shape.n),
        "C": (shape.accumulator, shape.m, shape.n),
    }[use]
    return (threads, dtype) == (shape.workgroup_size, listed_dtype) and all(
        side % listed == 0 if threads else side == listed
        for side, listed in zip(sides, listed_sides, strict=True)
    )


def _unlisted_matrices(module, shapes):
    # Each type must be listed for its use, and the three types of a product in one entry.
    groups = {(operands,) for operands in module.by_name["TypeCooperativeMatrixKHR"]}
    for _, *values in module.by_name["CooperativeMatrixMulAddKHR"]:
        groups.add(tuple(module.by_id[module.by_id[value][1]][1:] for value in values[:3]))
    for group in groups:
        matrices = [module.matrix(operands) for operands in group]
        if not any(all(_is_listed(matrix, shape) for matrix in matrices) for shape in shapes):
            yield f"the device does not list {matrices}"
