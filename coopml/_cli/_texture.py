"""`coopml texture`."""

from __future__ import annotations

import argparse
import json
import math
import os
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

import coopml as cm

from .._files._atomic_write import replacing
from ._options import add_device_option, add_json_option, check_output, use_device

if TYPE_CHECKING:
    from ..graphics import NeuralTexture


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(metavar="ACTION", required=True)

    def add(name: str, action: object, summary: str) -> argparse.ArgumentParser:
        added = actions.add_parser(name, help=summary, description=summary)
        added.set_defaults(action=action)
        return added

    compress = add("compress", _compress, "compress all the images of a folder into one file")
    compress.add_argument("folder", metavar="FOLDER")
    compress.add_argument("-o", "--output", metavar="FILE", required=True)
    compress.add_argument(
        "--bpp", type=float, default=5.0, help="bits a texel, over all maps and mips (default: 5)"
    )
    compress.add_argument("--steps", type=int, help="of training; more give a better result")
    compress.add_argument("--no-mips", action="store_true", help="store mip 0 alone")
    compress.add_argument("--seed", type=int, default=0)
    compress.add_argument(
        "--exclude",
        metavar="PATTERN",
        action="append",
        default=[],
        help="leave out files with such names, as in '*preview*'; may be repeated",
    )
    compress.add_argument("--no-progress", action="store_true", help="draw no progress bar")
    add_device_option(compress)

    decompress = add("decompress", _decompress, "write each map as a PNG or TIFF file")
    decompress.add_argument("file", metavar="FILE")
    decompress.add_argument("-o", "--output", metavar="FOLDER", required=True)
    decompress.add_argument("--mip", type=int, default=0, help="(default: 0, the full size)")
    decompress.add_argument("-f", "--force", action="store_true", help="replace existing images")
    add_device_option(decompress)

    export = add("export", _export, "write a shader that samples the texture, and its data")
    export.add_argument("file", metavar="FILE")
    export.add_argument(
        "-o",
        "--output",
        metavar="SHADER",
        required=True,
        help="a .glsl, .hlsl or .slang file; the data goes beside it, as .bin",
    )
    export.add_argument("--name", default="material", help="of the function (default: material)")
    export.add_argument("--address", choices=["wrap", "clamp"], default="wrap")
    export.add_argument("--filter", choices=["nearest", "linear"], default="nearest")
    export.add_argument("--cooperative", action="store_true", help="use cooperative vectors (GLSL)")
    export.add_argument("--set", type=int, default=0, help="the buffer's descriptor set or space")
    export.add_argument("--binding", type=int, default=0, help="its binding or register")
    export.add_argument("-f", "--force", action="store_true", help="replace existing files")

    info = add("info", _info, "describe a compressed file, without opening a device")
    info.add_argument("file", metavar="FILE")
    add_json_option(info)


def run(arguments: argparse.Namespace) -> int:
    arguments.action(arguments)
    return 0


def _compress(arguments: argparse.Namespace) -> None:
    from ..graphics import NeuralTexture, _images

    paths, others = _images.find_images(arguments.folder, arguments.exclude)
    check_output(arguments.output, [*paths.values()], "maps")
    if others:
        print(f"Left out: {', '.join(_shown(path.name) for path in others)}")
    images = _images.read_files(paths)
    device, start = use_device(arguments), time.perf_counter()
    print(f"Compressing {', '.join(_shown(path.name) for path in paths.values())} on {device.name}")
    NeuralTexture.compress(
        images,
        arguments.bpp,
        arguments.steps,
        mips=not arguments.no_mips,
        seed=arguments.seed,
        progress=not arguments.no_progress,
    ).save(arguments.output)
    print(f"Done in {time.perf_counter() - start:.1f} s\n")

    texture = _load(arguments.output)
    errors = {name: _squared_error(images[name], got) for name, got in texture.decode().items()}
    facts = _facts(texture, arguments.output)
    overall = sum(errors[each["name"]] * each["channels"] for each in facts["maps"])
    _show(facts, {name: _psnr(error) for name, error in errors.items()})
    print(f"\nPSNR over all channels of mip 0: {_psnr(overall / texture.channels)}")


def _decompress(arguments: argparse.Namespace) -> None:
    from ..graphics import _images

    texture, folder = _load(arguments.file), Path(arguments.output)
    if not 0 <= arguments.mip < texture.mips:
        raise ValueError(f"{arguments.file} has mips 0 to {texture.mips - 1}, not {arguments.mip}")
    use_device(arguments)
    folder.mkdir(parents=True, exist_ok=True)
    images = texture.decode(arguments.mip)
    paths = {name: folder / file for name, file in _images.file_names(images).items()}
    for path in paths.values():
        # It may well be the original, which is better than its replacement.
        if os.path.lexists(path) and not arguments.force:
            raise ValueError(f"{path} exists; choose another folder, or pass --force")
    for name, path in paths.items():
        data = _images.encode_image(images[name])
        with replacing(path) as file:
            file.write(data)
        print(path)


def _export(arguments: argparse.Namespace) -> None:
    shader, texture = Path(arguments.output), _load(arguments.file)
    if (suffix := shader.suffix.lower()) not in (".glsl", ".hlsl", ".slang"):
        raise ValueError(f"the output must end in .glsl, .hlsl or .slang, and is {shader}")
    options = {name: getattr(arguments, name) for name in ("address", "filter", "set", "binding")}
    if suffix == ".glsl":
        export = texture.to_glsl(arguments.name, cooperative=arguments.cooperative, **options)
    elif arguments.cooperative:
        raise ValueError("--cooperative is only for a .glsl file")
    else:
        export = texture.to_hlsl(arguments.name, **options)
    data = shader.with_suffix(".bin")
    # The languages share their data, so an earlier export may have written it.
    is_current = data.is_file() and data.read_bytes() == export.weights
    for path in shader, data:
        check_output(str(path), [Path(arguments.file)], "inputs")
        if os.path.lexists(path) and not (arguments.force or (path == data and is_current)):
            raise ValueError(f"{path} exists; choose another name, or pass --force")
    # Neither is replaced until both are on the disk.
    with replacing(shader) as source, replacing(data) as weights:
        for file, content in (source, export.source.encode()), (weights, export.weights):
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
    print(shader, data, sep="\n")


def _info(arguments: argparse.Namespace) -> None:
    facts = _facts(_load(arguments.file), arguments.file)
    if arguments.json:
        print(json.dumps(facts, indent=2))
    else:
        _show(facts, {})


def _load(name: str) -> NeuralTexture:
    from ..graphics import NeuralTexture

    texture = cm.load(name)
    if not isinstance(texture, NeuralTexture):
        raise ValueError(f"{name} holds no texture, but a {type(texture).__name__}")
    return texture


def _facts(texture: NeuralTexture, file: str) -> dict[str, Any]:
    names = "width", "height", "mips", "channels", "bpp"
    return {
        "file": file,
        "bytes": Path(file).stat().st_size,
        **{name: getattr(texture, name) for name in names},
        "maps": [
            {
                "name": name,
                "dtype": each.dtype.name,
                "channels": each.channels.stop - each.channels.start,
            }
            for name, each in texture.maps.items()
        ],
    }


def _show(facts: dict[str, Any], quality: dict[str, str]) -> None:
    texels = facts["width"] * facts["height"]
    print("file    {file}, {bytes:,} bytes".format(**facts))
    print("size    {width}x{height}, channels: {channels}, mips: {mips}".format(**facts))
    print(f"bits    {facts['bpp']:.2f} a texel in the grids, ", end="")
    print(f"{8 * facts['bytes'] / texels:.2f} in the whole file\n")
    rows = [("map", "channels", "dtype", "PSNR" if quality else "")]
    for each in facts["maps"]:
        name = each["name"]
        rows.append((_shown(name), str(each["channels"]), each["dtype"], quality.get(name, "")))
    width = max(len(row[0]) for row in rows)
    for name, channels, dtype, psnr in rows:
        print(f"{name:<{width}}  {channels:>8}  {dtype:<8}  {psnr}".rstrip())


def _shown(name: str) -> str:
    return name if name.isprintable() else repr(name)


def _squared_error(original: NDArray[Any], decoded: NDArray[Any]) -> float:
    """The mean squared error, relative to white.

    For floats, white is 1 or the largest magnitude above it.
    """
    if original.dtype.kind == "u":
        white = float(np.iinfo(original.dtype).max)
    else:
        white = max(1.0, float(original.max()), -float(original.min()))
    rows = zip(original, decoded, strict=True)
    total = math.fsum(np.square(np.subtract(a, b, dtype=np.float64)).sum() for a, b in rows)
    return total / original.size / white**2


def _psnr(error: float) -> str:
    return f"{-10 * math.log10(error):.2f} dB" if error else "inf dB (exact)"
