"""Checks that the kernels which a run with minimal=1 left in the cache fit such a device.

The real driver and the validation layers know only the real limits, and would not object.
"""

import struct
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import spirv
from coopml._runtime import _settings
from vendors import DEVICES, Description

# csrc/gpu/cache.c: a checksum, a hash of the device and its options, and the size of the key.
HEADER = struct.Struct("=QQQ")


def cached_kernels():
    """The defines and SPIR-V of the suite's own kernels. Its child processes have other options."""
    by_context = defaultdict(list)
    for path in (_settings.cache_dir() / "kernels").glob("coopml-" + "?" * 16):
        data = path.read_bytes()
        _, context, size = HEADER.unpack_from(data)
        key, entry = data[HEADER.size :][:size].decode(), data[HEADER.size + size :]
        if "#define THREADS" in key:
            by_context[context].append((key, entry[8:][: int.from_bytes(entry[:8], sys.byteorder)]))
    return max(by_context.values(), key=len)


def fits(kernel):
    defines, code = kernel
    # minimal=1 leaves the driver's floating-point modes as they are.
    modes = ["SignedZeroInfNanPreserve", "DenormPreserve", "RoundingModeRTE"]
    facts = DEVICES["minimal"].facts | {f"shader{mode}Float32": 1 for mode in modes}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "kernel.spv")
        path.write_bytes(code)
        path.with_suffix(".txt").write_text(defines)
        if faults := list(spirv.Kernel(path).faults(Description(("portable",), facts))):
            print(*faults, defines, sep="\n", end="\n\n", flush=True)
    return not faults


def main():
    kernels = cached_kernels()
    with ProcessPoolExecutor() as pool:
        invalid = list(pool.map(fits, kernels)).count(False)
    print(f"{invalid} of {len(kernels)} kernels do not fit the minimal device")
    return invalid > 0


if __name__ == "__main__":
    sys.exit(main())
