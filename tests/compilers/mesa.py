"""Mesa's real drivers on GPUs that are not there, and what they make of a kernel.

COOPML_TEST_MESA names a folder that .ci/unpack_mesa has filled. As a script, this prints a table
for the chips given, and for the workloads whose names start with the other arguments.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from workloads import WORKLOADS

# The driver, and the value that selects the chip in its mock.
CHIPS = {
    "polaris": ("radeon", "polaris10"),
    "rdna2": ("radeon", "navi21"),
    "rdna3": ("radeon", "navi31"),
    "rdna4": ("radeon", "gfx1201"),
    "phoenix": ("radeon", "phoenix"),
    "alchemist": ("intel", "56a0,32,16,1"),
    "battlemage": ("intel", "e20b,20,8,1"),
    "meteor-lake": ("intel", "7d55,8,16,0"),
    "lunar-lake": ("intel", "64a0,8,8,0"),
    "nvk-ampere": ("nouveau", "174"),
}
_MOCKS = {
    "radeon": ("AMDGPU_GPU_ID", "libamdgpu_noop_drm_shim.so"),
    "intel": ("MOCK_INTEL", "mock_intel.so"),
    "nouveau": ("NOUVEAU_CHIPSET", "libnouveau_noop_drm_shim.so"),
}
_SPILLS = "Spilled VGPRs", "Spills", "Spills to memory"
_SCRATCH = re.compile(r"\bscratch_|buffer_\w+ v\S+ off, s\[|\.ss\[|\b(ld|st)\.local")
_LABEL, _TARGET = (
    re.compile(r"(BB\d+|L\d+):"),
    re.compile(r"(?:branch|while|bra ).* (BB\d+|L\d+)\b"),
)
_MATRIX = re.compile(r"\b(v_wmma|dpas|[hi]mma)")


class Kernel:
    """A file that csrc/gpu/vulkan/assembly.c wrote."""

    def __init__(self, path):
        head, _, assembly = Path(path).read_text(errors="replace").partition("\n\n")
        statistics = dict(line.split(": ") for line in head.splitlines())
        self.defines = Path(path).with_suffix(".txt").read_text()
        self.file, self.seconds = self.defines.split()[1], float(statistics["seconds"])
        (self.spills,) = (int(statistics[name]) for name in _SPILLS if name in statistics)
        self.has_matrices = bool(_MATRIX.search(assembly))
        self.spills_in_main_loop = self.spills and sum(
            bool(_SCRATCH.search(line)) for line in _main_loop(assembly.splitlines())
        )


def _main_loop(lines):
    """The shortest loop with most of the matrix instructions, or without those, most lines."""
    labels, loops = {}, []
    for number, line in enumerate(lines):
        if label := _LABEL.match(line):
            labels[label[1]] = number
        elif (jump := _TARGET.search(line)) and jump[1] in labels:
            loops.append(lines[labels[jump[1]] : number])
    products = [sum(bool(_MATRIX.search(line)) for line in loop) for loop in loops]
    weights = products if any(products) else [*map(len, loops)]
    heavy = (loop for loop, n in zip(loops, weights, strict=True) if 2 * n > max(weights))
    return min(heavy, key=len, default=[])


def compile_for(chip, folder, names=(*WORKLOADS,), debug=""):
    """What the driver reports, and each workload's new Kernels."""
    root, (driver, selector) = Path(os.environ["COOPML_TEST_MESA"]), CHIPS[chip]
    libraries, (variable, mock) = root / "usr/lib/x86_64-linux-gnu", _MOCKS[driver]
    variables = {
        variable: selector,
        "VK_DRIVER_FILES": root / f"usr/share/vulkan/icd.d/{driver}_icd.json",
        "MESA_SHADER_CACHE_DISABLE": "true",
        "COOPML_API": "vulkan",
        "COOPML_CACHE_DIR": folder,
        "_COOPML_DEBUG": "dry_run=1" + debug,
        "OMP_NUM_THREADS": "1",
        "PYTHONPATH": os.pathsep.join([str(Path(__file__).parent), *sys.path]),
    }
    source = f"import json, workloads; print(json.dumps(workloads.compile_all({[*names]})))"
    # The drivers need the C library that was unpacked with them.
    loader = [libraries / "ld-linux-x86-64.so.2", "--library-path", libraries, "--preload", mock]
    command = [*loader, sys.executable, "-c", source]
    output = subprocess.check_output(command, env={k: str(v) for k, v in variables.items()})
    report, files = json.loads(output)
    return report, {name: [*map(Kernel, paths)] for name, paths in files.items()}


def _print_table(arguments):
    starts = tuple(word for word in arguments if word not in CHIPS)
    names = [name for name in WORKLOADS if name.startswith(starts or "")]
    print("workload | kernel | spills | in the main loop | matrices | seconds")
    for chip in filter(CHIPS.get, arguments):
        print(f"\n{chip}")
        with tempfile.TemporaryDirectory() as folder:
            for name, kernels in compile_for(chip, folder, names)[1].items():
                for k in kernels:
                    if k.spills or k.has_matrices or k.seconds > 0.5:
                        print(
                            name,
                            k.file,
                            k.spills,
                            k.spills_in_main_loop,
                            k.has_matrices,
                            k.seconds,
                            sep=" | ",
                        )


if __name__ == "__main__":
    _print_table(sys.argv[1:])
