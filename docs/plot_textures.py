"""Draws texture_quality.png: quality against bits, beside block compression and JPEG.

    python docs/plot_textures.py measure points.json FOLDER...   # needs a GPU
    python docs/plot_textures.py draw points.json FOLDER...      # needs ispc_texcomp and matplotlib

A folder holds one material's 8-bit maps. Only mip 0 counts. Bits are those of all maps together,
with coopml's decoder and JPEG's headers, and PSNR is over all channels.
"""

import argparse
import io
import json
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray
from PIL import Image

import coopml as cm
from coopml.graphics import NeuralTexture, read_maps

Pixels: TypeAlias = NDArray[np.uint8]
Maps: TypeAlias = dict[str, Pixels]
# Ways to store a named (height, width, channels) map, each as its bits and what comes back.
Codec: TypeAlias = Callable[[str, Pixels], Iterator[tuple[int, Pixels]]]

BPPS = 1.0, 2.5, 5.0, 10.0
DIVISORS = 1, 2, 4, 8
QUALITIES = 5, 10, 20, 30, 40, 50, 60, 70, 80, 85, 90, 93, 95, 97, 98, 99, 100


def read(folder: Path) -> Maps:
    maps = {name: np.atleast_3d(image) for name, image in read_maps(folder).items()}
    for name, image in maps.items():
        if image.dtype != np.uint8:
            raise SystemExit(f"{folder}: {name} is {image.dtype}, but BC1 and JPEG take 8 bits")
    return maps


def squared_error(found: Pixels, image: Pixels) -> float:
    return float(np.square(found.astype(np.int32) - image).sum(dtype=np.int64))


def point(maps: Maps, bits: float, error: float) -> tuple[float, float]:
    """Bits a texel and dB. An exact result counts as one wrong step in one value."""
    height, width, _ = next(iter(maps.values())).shape
    values = sum(image.size for image in maps.values())
    return bits / (width * height), 10 * np.log10(255**2 * values / max(error, 1))


def neural(maps: Maps, bpp: float, steps: int | None) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "texture.safetensors")
        NeuralTexture.compress(maps, bpp, steps, mips=False, progress=False).save(path)
        found, bits = cm.load(path).decode(), 8 * path.stat().st_size
    return point(maps, bits, sum(squared_error(found[name], maps[name]) for name in maps))


def resized(image: Pixels, width: int, height: int) -> Pixels:
    planes = (Image.fromarray(image[..., k]) for k in range(image.shape[2]))
    return np.dstack([plane.resize((width, height), Image.Resampling.LANCZOS) for plane in planes])


def block(image: Pixels) -> tuple[int, Pixels]:
    """One, two or three channels through BC4, BC5 or BC1. Intel encodes, and Pillow decodes."""
    import ispc_texcomp

    height, width, channels = image.shape
    number, mode, depth = {1: (4, "L", 4), 2: (5, "RGB", 8), 3: (1, "RGBA", 4)}[channels]
    padded = np.pad(image, ((0, -height % 4), (0, -width % 4), (0, 0)), "edge")
    if number == 1:
        padded = np.pad(padded, ((0, 0), (0, 0), (0, 1)), constant_values=255)
    size, raw = padded.shape[1::-1], padded.tobytes()
    surface = ispc_texcomp.RGBASurface(raw, *size, padded[0].size)
    bits = depth * size[0] * size[1]
    data = getattr(ispc_texcomp, f"compress_blocks_bc{number}")(surface)[: bits // 8]
    found = np.atleast_3d(Image.frombytes(mode, size, data, "bcn", (number, f"BC{number}")))
    return bits, found[:height, :width, :channels]


def block_formats(name: str, image: Pixels) -> Iterator[tuple[int, Pixels]]:
    yield block(image)
    if "normal" in name.lower() and image.shape[2] == 3:
        bits, xy = block(image[..., :2])
        z = np.sqrt(np.maximum(1 - np.square(xy / 127.5 - 1).sum(axis=2), 0))
        yield bits, np.dstack([xy, np.rint(127.5 * (z + 1)).astype(np.uint8)])
        # Where the normals are not of unit length, a derived z would be most of the error.
        more, stored = block(image[..., 2:])
        yield bits + more, np.dstack([xy, stored])


def blocks(name: str, image: Pixels) -> Iterator[tuple[int, Pixels]]:
    height, width, _ = image.shape
    for divisor in DIVISORS:
        small = resized(image, max(width // divisor, 1), max(height // divisor, 1))
        for bits, found in block_formats(name, small):
            yield bits, resized(found, width, height)


def jpeg(_: str, image: Pixels) -> Iterator[tuple[int, Pixels]]:
    grey = image.shape[2] == 1
    picture = Image.fromarray(image[..., 0] if grey else image)
    for quality in QUALITIES:
        for subsampling in ["4:4:4"] if grey else ["4:4:4", "4:2:0"]:
            file = io.BytesIO()
            picture.save(file, "JPEG", quality=quality, subsampling=subsampling, progressive=True)
            yield 8 * file.getbuffer().nbytes, np.atleast_3d(Image.open(file))


def frontier(maps: Maps, codec: Codec) -> list[tuple[float, float]]:
    """The best that any choice of a way for each map gives for its bits."""
    totals = [(0, 0.0)]
    for name, whole in maps.items():
        # An alpha channel is stored by itself.
        for image in [whole] if whole.shape[2] % 2 else np.split(whole, [-1], axis=2):
            ways = [(bits, squared_error(found, image)) for bits, found in codec(name, image)]
            sums = sorted((a + b, x + y) for a, x in totals for b, y in ways)
            totals = sums[:1]
            for bits, error in sums:
                if error < totals[-1][1]:
                    totals.append((bits, error))
    return [point(maps, *total) for total in totals]


def measure(arguments: argparse.Namespace) -> None:
    points = {}
    for folder in arguments.folders:
        maps = read(folder)
        points[folder.name] = [neural(maps, bpp, arguments.steps) for bpp in arguments.bpp]
    arguments.points.write_text(json.dumps(points), "utf-8")


def draw(arguments: argparse.Namespace) -> None:
    import matplotlib.pyplot as plt

    points, count = json.loads(arguments.points.read_text("utf-8")), len(arguments.folders)
    figure, (row,) = plt.subplots(
        1, count, figsize=(max(3 * count, 6), 3.4), sharey=True, squeeze=False, layout="constrained"
    )
    for axes, folder in zip(row, arguments.folders, strict=True):
        maps, ours = read(folder), np.array(points[folder.name])
        axes.plot(*ours.T, "o-", linewidth=2, label="coopml", zorder=3)
        for label, codec, style in (
            ("BC1, BC4 and BC5, at full or reduced size", blocks, "-"),
            ("JPEG (no random access)", jpeg, "--"),
        ):
            axes.plot(*np.transpose(frontier(maps, codec)), style, label=label)
        axes.set(title=folder.name, xscale="log", xlim=(0.9, 28), ylim=(20, 62))
        axes.set_xticks([1, 2, 5, 10, 20], ["1", "2", "5", "10", "20"])
        axes.minorticks_off()
        axes.grid(alpha=0.3)
    row[0].set_ylabel("PSNR over all channels, dB")
    row[count // 2].set_xlabel("bits a texel, for all maps together")
    handles, labels = row[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=3, frameon=False)
    figure.canvas.draw()
    picture = Image.fromarray(np.asarray(figure.canvas.buffer_rgba())).convert("RGB")
    picture.quantize(128, Image.Quantize.FASTOCTREE).save(arguments.output, optimize=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    stages = parser.add_subparsers(required=True)
    first, second = stages.add_parser("measure"), stages.add_parser("draw")
    for stage, action in (first, measure), (second, draw):
        stage.add_argument("points", type=Path, help="the JSON file of coopml's points")
        stage.add_argument("folders", type=lambda text: Path(text).resolve(), nargs="+")
        stage.set_defaults(action=action)
    first.add_argument("--bpp", type=float, nargs="+", default=BPPS)
    first.add_argument("--steps", type=int)
    second.add_argument(
        "--output", type=Path, default=Path(__file__).with_name("texture_quality.png")
    )
    arguments = parser.parse_args()
    arguments.action(arguments)


if __name__ == "__main__":
    main()
