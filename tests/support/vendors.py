"""Descriptions of GPUs that the suite cannot run on, for csrc/gpu/vulkan/mimic.c."""

from dataclasses import dataclass
from typing import NamedTuple


class Shape(NamedTuple):
    """A product of the matrix units. With a workgroup size, any multiple of the sides will do."""

    m: int
    n: int
    k: int
    workgroup_size: int
    operand: str
    accumulator: str


@dataclass(frozen=True)
class Description:
    tiers: tuple[str, ...]
    facts: dict[str, int]  # Features and limits. Those that are missing are 0.
    shapes: tuple[Shape, ...] = ()

    def debug(self):
        """The text of _COOPML_DEBUG that makes coopml compile for this device."""
        facts = [f"{name}={value}" for name, value in self.facts.items()]
        shapes = ["shape=" + ":".join(map(str, shape)) for shape in self.shapes]
        return ",".join(["mimic=1", *facts, *shapes])


def _having(*names):
    return dict.fromkeys(names, 1)


def _shapes(sides, *products, workgroup_size=0):
    return tuple(Shape(*sides, workgroup_size, *product.split(">")) for product in products)


def _limits(shared_kib, threads, push_constants):
    return {
        "maxComputeSharedMemorySize": shared_kib * 1024,
        "maxComputeWorkGroupInvocations": threads,
        "maxPushConstantsSize": push_constants,
    }


def _subgroups(smallest, usual, largest):
    return {"minSubgroupSize": smallest, "subgroupSize": usual, "maxSubgroupSize": largest}


def _float_controls(name, *widths):
    return _having(*(f"shader{name}Float{bits}" for bits in widths))


_COMPUTE_STAGE = 0x20
_DESKTOP = (
    _having("storageBuffer8BitAccess", "storageBuffer16BitAccess")
    | _having("shaderInt8", "shaderInt16", "shaderInt64", "shaderFloat16", "vulkanMemoryModel")
    | _having("subgroupSizeControl", "computeFullSubgroups", "cooperativeMatrix")
    | _float_controls("SignedZeroInfNanPreserve", 16, 32, 64)
    | _float_controls("RoundingModeRTE", 16, 32, 64)
    | {"requiredSubgroupSizeStages": _COMPUTE_STAGE}
)
_FLOAT64 = _having("shaderFloat64")
_FLOAT_ATOMICS = _having("shaderBufferFloat32AtomicAdd")
_BFLOAT16 = _having("shaderBFloat16Type", "shaderBFloat16CooperativeMatrix")
_DENORMALS = _float_controls("DenormPreserve", 16, 32, 64)

_AMD = (
    _DESKTOP
    | _FLOAT64
    | _DENORMALS
    | _subgroups(32, 64, 64)
    | {"vendorID": 0x1002, "activeComputeUnitCount": 60}
)
_AMD_SHAPES = _shapes((16, 16, 16), "i8>i32", "f16>f16", "f16>f32")
_INTEL = _DESKTOP | _BFLOAT16 | _DENORMALS | _limits(48, 1024, 256) | {"vendorID": 0x8086}

_NVIDIA = (
    _DESKTOP
    | _FLOAT64
    | _FLOAT_ATOMICS
    | _float_controls("DenormPreserve", 16)
    | _subgroups(32, 32, 32)
    | _limits(48, 1024, 256)
    | {"vendorID": 0x10DE}
)
_NVIDIA_SHAPES = (
    _shapes((16, 16, 16), "f16>f16", "f16>f32")
    + _shapes((16, 8, 16), "f16>f16", "f16>f32")
    + _shapes((16, 8, 8), "f16>f16", "f16>f32")
    + _shapes((16, 16, 32), "i8>i32")
    + _shapes((16, 8, 32), "i8>i32")
)
_GEFORCE = _NVIDIA | {"shaderSMCount": 24, "shaderWarpsPerSM": 48}
_COOPMAT2 = _having(
    "cooperativeMatrixWorkgroupScope",
    "cooperativeMatrixFlexibleDimensions",
    "cooperativeMatrixConversions",
    "cooperativeMatrixPerElementOperations",
    "cooperativeMatrixTensorAddressing",
) | {"cooperativeMatrixWorkgroupScopeReservedSharedMemory": 8192}
_COOPVEC = _having("shaderReplicatedComposites", "cooperativeVector") | {
    "cooperativeVectorSupportedStages": _COMPUTE_STAGE,
    "maxCooperativeVectorComponents": 128,
}
_WORKGROUP_SHAPES = tuple(
    shape
    for threads, m, n in [(32, 16, 16), (64, 16, 16), (128, 32, 16), (256, 32, 32)]
    for k, products in [(16, ["f16>f16", "f16>f32", "bf16>f32"]), (32, ["i8>i32"])]
    for shape in _shapes((m, n, k), *products, workgroup_size=threads)
)

_PORTABLE, _MATRICES = ("portable",), ("portable", "coopmat")

DEVICES = {
    "radv-rdna3": Description(
        _MATRICES, _AMD | _FLOAT_ATOMICS | _limits(64, 1024, 256), _AMD_SHAPES
    ),
    "radv-rdna4": Description(
        _MATRICES,
        _AMD | _BFLOAT16 | _limits(64, 1024, 256),
        _AMD_SHAPES + _shapes((16, 16, 16), "bf16>bf16", "bf16>f32"),
    ),
    "amd-proprietary": Description(_MATRICES, _AMD | _limits(32, 1024, 128), _AMD_SHAPES),
    "anv-alchemist": Description(
        _MATRICES,
        _INTEL | _subgroups(8, 32, 32),
        _shapes((8, 8, 16), "f16>f32", "bf16>f32") + _shapes((8, 8, 32), "i8>i32"),
    ),
    "anv-xe2": Description(
        _MATRICES,
        _INTEL | _FLOAT64 | _subgroups(16, 32, 32),
        _shapes((8, 16, 16), "f16>f16", "f16>f32", "bf16>bf16", "bf16>f32")
        + _shapes((8, 16, 32), "i8>i32"),
    ),
    "nvidia": Description(_MATRICES, _GEFORCE, _NVIDIA_SHAPES),
    "nvidia-16x8x16": Description(
        _MATRICES, _GEFORCE | {"matrix_n": 8, "matrix_k": 16}, _NVIDIA_SHAPES
    ),
    "nvidia-16x8x8": Description(
        _MATRICES, _GEFORCE | {"matrix_n": 8, "matrix_k": 8}, _NVIDIA_SHAPES
    ),
    "nvidia-coopmat2": Description(
        (*_MATRICES, "coopmat2", "coopvec"),
        _NVIDIA
        | _BFLOAT16
        | _COOPMAT2
        | _COOPVEC
        | {"same_layouts": 1, "shaderSMCount": 132, "shaderWarpsPerSM": 64},
        _NVIDIA_SHAPES + _shapes((16, 16, 16), "bf16>f32") + _WORKGROUP_SHAPES,
    ),
    "minimal": Description(_PORTABLE, _limits(16, 128, 128) | {"subgroupSize": 4}),
}
