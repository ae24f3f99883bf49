"""Calls go one way: coopml, csrc/python, csrc/ops, csrc/gpu (see docs/architecture.md)."""

import ast
import graphlib
import importlib.util
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
LAYERS = "gpu", "ops", "python"


def includes(layer):
    paths = sorted((ROOT / "csrc" / layer).rglob("*.[ch]"))
    assert paths
    for path in paths:
        for name in re.findall(r'#\s*include\s*["<](.*?)[">]', path.read_text("utf-8")):
            yield path, name


@pytest.mark.parametrize("layer", LAYERS)
def test_c_includes_only_its_own_layer_and_lower_ones(layer):
    for path, name in includes(layer):
        first = name.removeprefix("../").partition("/")[0]
        assert first not in LAYERS[LAYERS.index(layer) + 1 :], (path, name)
        assert layer == "python" or not re.match("Python|numpy", name), (path, name)
        assert layer == "gpu" or not re.match("spirv/|glslang", name), (path, name)


@pytest.mark.parametrize(
    ("api", "names"),
    [("vulkan", r"\b(?:[vV]k[A-Z]|VK_)\w+|<vulkan/"), ("opencl", r"\b(?:cl[._A-Z]|CL_)\w+|<CL/")],
)
def test_an_apis_names_and_headers_stay_in_its_folder(api, names):
    def uses(path):
        text = path.read_text("utf-8")
        return f'"gpu/{api}/' in text or re.search(names, re.sub(r'//.*|".*?"', "", text))

    users = filter(uses, (ROOT / "csrc").rglob("*.[ch]"))
    assert {path.parent for path in users} == {ROOT / "csrc" / "gpu" / api}


def names_used(path, attributes=True):
    """What a module imports, and the attributes that it takes of `cm` and `nn`, in full."""
    package = ".".join(path.relative_to(ROOT).parts[:-1])
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (each.name for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{each.name}" for each in node.names)
        elif (
            attributes
            and isinstance(node, ast.Attribute)
            and re.match(r"(cm|nn)\.[\w.]+$", text := ast.unparse(node))
        ):
            yield "coopml." + text.removeprefix("cm.")


@pytest.mark.parametrize("part", ["graphics", "llm", "onnx"])
def test_graphics_llm_and_onnx_use_only_the_public_api(part):
    used = {name for path in (ROOT / "coopml" / part).rglob("*.py") for name in names_used(path)}
    outside = {name for name in used if re.match(rf"coopml\.(?!{part}\.)", name)}
    assert "coopml.Array" in outside
    assert not {name for name in outside if re.search(r"\._(?!_)", name)}


def circle_in(graph):
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return error.args[1]
    return None


def test_no_modules_import_each_other_in_a_circle():
    def name_of(path):
        return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")

    paths = {name_of(path): path for path in (ROOT / "coopml").rglob("*.py")}

    def module_of(name):
        return name if name in {*paths, "coopml._core", ""} else module_of(name.rpartition(".")[0])

    graph = {
        name: {*map(module_of, names_used(path, attributes=False))} - {name}
        for name, path in paths.items()
    }
    assert "coopml._kernel._program" in graph["coopml._kernel._kernel"]  # Inside a function.
    # These load on first use, and only type checkers see the import.
    graph["coopml"] -= {
        f"coopml.{name}" for name in ("fft", "graphics", "llm", "onnx", "storage", "torch")
    }
    assert circle_in(graph) is None


def test_no_headers_include_each_other_in_a_circle():
    graph = {}
    for layer in LAYERS:
        for path, name in includes(layer):
            beside = (path.parent / name).resolve()
            graph.setdefault(path, set()).add(beside if beside.exists() else ROOT / "csrc" / name)
    assert ROOT / "csrc/gpu/dtype.h" in graph[ROOT / "csrc/gpu/gpu.h"]
    assert circle_in(graph) is None
    graph[ROOT / "csrc/gpu/dtype.h"] = {ROOT / "csrc/gpu/internal.h"}
    assert circle_in(graph)


def test_planners_and_shaders_have_the_same_folders():
    planners, shaders = (
        {path.parent.name for path in (ROOT / folder).glob("*/*")}
        for folder in ("csrc/ops", "shaders")
    )
    # Tracing has no kernel of its own, and OpenCL's prelude belongs to its back end.
    assert planners - {"graph"} == shaders - {"opencl"}
