"""A material's maps, compressed together into feature grids and one small decoder."""

from __future__ import annotations

import functools
import math
import numbers
import operator
from collections.abc import Iterable, Mapping
from typing import Any, Literal, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

import coopml as cm
from coopml import nn
from coopml.storage import Description, Reader, Storable, Tensors

from .._common import Values, as_float32, named_constants
from . import _maps as _texture_maps, _sampling as _texture_sampling, _texels as _texture_texels
from ._file import Parts, as_stored, describe_parts, restore_parts
from ._fit import fit
from ._kernels import padded, texel_function
from ._layout import choose_layout
from ._maps import TextureMap

Address: TypeAlias = Literal["wrap", "clamp"]
Filter: TypeAlias = Literal["nearest", "linear"]
# A kernel takes 30 arrays and 4 KB of arguments. A texture has two arrays, and a channel 20 bytes.
_MOST_TEXTURES, _MOST_CHANNELS = 14, 160
_PREVIEW = 96  # pixels along the longer side


class NeuralTexture(Storable, kind="NeuralTexture"):
    """A material's maps and their mips, compressed so that any texel can be decoded by itself.

    `compress` makes one, and `coopml.load` reads one. In a `Kernel`, it is the function
    `void name(vec2 uv, float lod, out float y[channels])`, which samples as `sample` does.
    """

    def __init__(self, *_: object, **__: object) -> None:
        raise TypeError("a texture comes from NeuralTexture.compress(maps) or coopml.load(path)")

    @classmethod
    def compress(
        cls,
        maps: Mapping[str, Values],
        bpp: float = 5.0,
        steps: int | None = None,
        *,
        mips: bool = True,
        seed: int | None = 0,
        progress: bool = True,
        device: cm.Device | int | str | None = None,
    ) -> Self:
        """Compress named images of one size, each (height, width) or (height, width, channels).

        They are uint8, uint16, bool or float, with at most 32 channels in all. `bpp` bounds the
        grids' bits for each texel of mip 0, over all channels and mips. More `steps` of training
        give a better result. `mips=False` leaves out all but mip 0.
        """
        images = _texture_maps.checked_images(maps)
        kinds = {name: (image.dtype.name, image.shape) for name, image in images.items()}
        described = _texture_maps.describe_maps(kinds)
        if not isinstance(bpp, numbers.Real):
            raise TypeError(f"bpp must be a number, not {bpp!r}")
        if not 0 < bpp < math.inf:
            raise ValueError(f"bpp must be positive and finite, not {bpp}")
        if steps is not None and (steps := operator.index(steps)) < 1:
            raise ValueError(f"steps must be at least 1, or None, not {steps}")
        if seed is not None and (seed := operator.index(seed)) < 0:
            raise ValueError(f"seed must be at least 0, or None, not {seed}")
        if not isinstance(mips, bool | np.bool):
            raise TypeError(f"mips must be True or False, not {mips!r}")
        if device is None:
            device = next((x.device for x in images.values() if isinstance(x, cm.Array)), None)
        chosen = cm.get_device(device)

        *_, last = described.values()
        height, width = last.shape[:2]
        count = max(width, height).bit_length() if mips else 1
        layout = choose_layout(width, height, last.channels.stop, count, float(bpp))
        prepare = functools.partial(_texture_texels.prepare, images, described, layout, chosen)
        channels, grids, decoder = fit(layout, prepare, chosen, steps, seed, progress)
        self = cls.__new__(cls)
        parts = Parts(layout, described, channels, grids.numpy(), as_stored(decoder))
        self._hold(parts, None if device is None else chosen)
        return self

    @property
    def width(self) -> int:
        """That of mip 0."""
        return self._parts.layout.width

    @property
    def height(self) -> int:
        """That of mip 0."""
        return self._parts.layout.height

    @property
    def channels(self) -> int:
        """How many all the maps have together: the length of a sample."""
        return self._parts.layout.channels

    @property
    def mips(self) -> int:
        """How many there are, with mip 0."""
        return self._parts.layout.mips

    @property
    def maps(self) -> dict[str, TextureMap]:
        """Each map's `dtype` and `shape`, and its `channels` as a slice of a sample."""
        return dict(self._parts.maps)

    @property
    def bpp(self) -> float:
        """The grids' stored bits for each texel of mip 0."""
        return self._parts.layout.bits / (self.width * self.height)

    @property
    def nbytes(self) -> int:
        """The size of the grids and the decoder."""
        widths = self._parts.decoder.widths
        weights = sum((widths[k - 1] + 1) * widths[k] for k in range(1, len(widths)))
        return self._parts.grids.nbytes + 2 * weights

    @property
    def device(self) -> cm.Device:
        """Where it decodes, samples at NumPy coordinates, and serves kernels."""
        return self._device or cm.get_device()

    def decode(self, mip: int = 0) -> dict[str, NDArray[Any]]:
        """The maps at one mip, as NumPy images in the dtypes and shapes that they were given in."""
        mip = operator.index(mip)
        if not 0 <= mip < self.mips:
            raise IndexError(f"mip {mip} is out of range: the texture has 0 to {self.mips - 1}")
        layout, maps, channels, *_ = self._parts
        width, height = size = layout.mip_size(mip)
        images = {
            name: np.empty((height, width, *each.shape[2:]), each.dtype)
            for name, each in maps.items()
        }
        for rows in _texture_texels.bands(height, width * (self.channels + 2)):
            samples = self.sample(_texture_texels.texel_centres(size, rows, self.device), mip)
            for name, each in maps.items():
                dtype, own = each.dtype, each.channels
                band = np.atleast_3d(images[name])[rows.start : rows.stop]
                band[...] = _texture_texels.to_image(samples[..., own], dtype)
                if dtype == np.float64:
                    # Constants have more digits than samples do.
                    low, high = channels.low[own], channels.high[own]
                    band[..., low == high] = low[low == high]
        return images

    def sample(
        self,
        uv: Values,
        lod: Values = 0.0,
        *,
        address: Address = "wrap",
        filter: Filter = "nearest",
    ) -> cm.Array:
        """All channels at (..., 2) coordinates, as (..., channels) float32. It does not wait.

        (0, 0) is the corner of the first texel and (1, 1) the opposite one; u runs along a row.
        `lod` is the mip, and broadcasts against (...). Integer maps give 0 to 1. "linear" blends
        the four nearest texels in each of the two nearest mips.
        """
        _texture_sampling.check_options(address=address, filter=filter)
        device = next((x.device for x in (uv, lod) if isinstance(x, cm.Array)), None) or self.device
        points, levels = _coordinates(uv, lod, device)
        one_lod = isinstance(levels, float)
        key = device, address, filter, one_lod
        if key not in self._kernels:
            function = self._function(device, address, filter)
            self._kernels[key] = _texture_sampling.sample_kernel(function, self.channels, one_lod)
        planes = cm.empty((self.channels, *points.shape[:-1]), cm.float32, device=device)
        count = points.size // 2
        self._kernels[key](count, uv=points, lod=levels, planes=planes, count=count)
        return cm.moveaxis(planes, 0, -1)

    def to_glsl(
        self,
        name: str = "material",
        *,
        address: Address = "wrap",
        filter: Filter = "nearest",
        cooperative: bool = False,
        set: int = 0,
        binding: int = 0,
    ) -> nn.Export:
        """`source` and `weights` for a shader of your own, which then calls `name(uv, lod, y)`.

        That samples as `sample` does. `name_MAP_color` is the first channel of the map "color".
        The other options are those of `MLP.to_glsl`.
        """
        function = self._exported(address, filter)
        return nn.export_shader(function, name, cooperative=cooperative, set=set, binding=binding)

    def to_hlsl(
        self,
        name: str = "material",
        *,
        address: Address = "wrap",
        filter: Filter = "nearest",
        set: int = 0,
        binding: int = 0,
    ) -> nn.Export:
        """As `to_glsl`, with the same bytes, in HLSL that also compiles as Slang."""
        function = self._exported(address, filter)
        return nn.export_shader(function, name, "hlsl", set=set, binding=binding)

    def __coopml_function__(self) -> cm.KernelFunction:
        return self._function(self.device, "wrap", "nearest")

    def __repr__(self) -> str:
        maps = ", ".join(
            f"{name!r}: {each.channels.stop - each.channels.start} x {each.dtype}"
            for name, each in self._parts.maps.items()
        )
        mips = f"{self.mips} mip{'s' * (self.mips > 1)}"
        return f"<NeuralTexture {self.width}x{self.height}, {mips}, {self.bpp:.2f} bpp, {{{maps}}}>"

    def _repr_html_(self) -> str:
        shrink = max(self.width, self.height) / _PREVIEW
        width, height = (max(1, round(side / shrink)) for side in (self.width, self.height))
        centres = _texture_texels.texel_centres((width, height), range(height), self.device)
        samples = self.sample(centres, max(0.0, math.log2(shrink))).numpy()
        rows = [
            (name, each.channels.stop - each.channels.start, each.dtype, _preview(samples, each))
            for name, each in self._parts.maps.items()
        ]
        facts = {
            "texels": f"{self.width} × {self.height}",
            "mips": self.mips,
            "bpp": f"{self.bpp:.2f}",
            "bytes": f"{self.nbytes:,}",
        }
        table = [("map", "channels", "dtype", "preview"), *rows]
        return cm.html_summary(type(self).__name__, facts, table)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self  # Nothing can change it.

    def __getstate__(self) -> tuple[Description, Tensors]:
        # As in a file, which keeps private names out of pickles.
        tensors: Tensors = {}
        return self.__coopml_describe__(tensors, ""), tensors

    def __setstate__(self, state: tuple[Description, Tensors]) -> None:
        self._hold(restore_parts(state[0], Reader(state[1]), ""), None)

    def _hold(self, parts: Parts, device: cm.Device | None) -> None:
        self._parts, self._device = parts, device
        self._grids: dict[cm.Device, cm.Array] = {}
        self._kernels: dict[tuple[cm.Device, str, str, bool], cm.Kernel] = {}

    def _function(self, device: cm.Device, address: Address, filter: Filter) -> cm.KernelFunction:
        layout, _, channels, grids, decoder = self._parts
        if device not in self._grids:
            self._grids.setdefault(device, cm.upload(padded(grids), device=device))
        texel = texel_function(layout, self._grids[device], decoder)
        return _texture_sampling.sample_function(layout, texel, channels, address, filter)

    def _exported(self, address: Address, filter: Filter) -> cm.KernelFunction:
        _texture_sampling.check_options(address=address, filter=filter)
        layout, maps, channels, grids, decoder = self._parts
        texel = texel_function(layout, padded(grids), decoder)
        firsts = named_constants("MAP", {name: each.channels.start for name, each in maps.items()})
        return _texture_sampling.sample_function(layout, texel, channels, address, filter, firsts)

    def __coopml_describe__(self, tensors: Tensors, prefix: str) -> Description:
        return describe_parts(self._parts, tensors, prefix)

    @classmethod
    def __coopml_restore__(cls, description: Description, reader: Reader, prefix: str) -> Self:
        self = cls.__new__(cls)
        self._hold(restore_parts(description, reader, prefix), reader.device)
        return self


class TextureSampler:
    """A texture with other options, or a list of textures, as a function for a `Kernel`.

    A list gives `void name(id, vec2 uv, float lod, out float y[channels])`. Its textures may differ
    in every way: `channels` is the most that any has, and the rest of `y` is 0. For an `id` out of
    range, `y` is NaN.
    """

    def __init__(
        self,
        textures: NeuralTexture | Iterable[NeuralTexture],
        *,
        address: Address = "wrap",
        filter: Filter = "nearest",
    ) -> None:
        _texture_sampling.check_options(address=address, filter=filter)
        self._address, self._filter = address, filter
        self._takes_id = not isinstance(textures, NeuralTexture)
        self._textures = [textures] if isinstance(textures, NeuralTexture) else [*textures]
        for each in self._textures:
            if not isinstance(each, NeuralTexture):
                raise TypeError(f"a sampler takes NeuralTextures, not {type(each).__name__}")
        count, channels = len(self._textures), sum(each.channels for each in self._textures)
        if not 1 <= count <= _MOST_TEXTURES or channels > _MOST_CHANNELS:
            raise ValueError(
                f"a sampler takes 1 to {_MOST_TEXTURES} textures with up to {_MOST_CHANNELS} "
                f"channels in all, not {count} with {channels}"
            )

    @property
    def channels(self) -> int:
        """The length of `y`."""
        return max(each.channels for each in self._textures)

    @property
    def device(self) -> cm.Device:
        """Where it serves kernels: the first texture's."""
        return self._textures[0].device

    def __coopml_function__(self) -> cm.KernelFunction:
        device, textures = self.device, self._textures
        functions = [each._function(device, self._address, self._filter) for each in textures]
        if not self._takes_id:
            return functions[0]
        return _texture_sampling.choice_function(functions, [t.channels for t in textures], device)

    def __repr__(self) -> str:
        textures = self._textures if self._takes_id else self._textures[0]
        return f"TextureSampler({textures!r}, address={self._address!r}, filter={self._filter!r})"


def _preview(samples: NDArray[Any], shown: TextureMap) -> NDArray[np.uint8]:
    """A map's first three channels as RGB, or its only one as grey. A wide range is scaled down."""
    values = samples[..., shown.channels][..., :3].astype(float)
    low, high = values.min(initial=0), values.max(initial=1)
    image = np.zeros((*values.shape[:2], 3), np.uint8)
    image[..., : 2 if values.shape[2] == 2 else 3] = np.rint(255 * (values - low) / (high - low))
    return image


def _coordinates(uv: Values, lod: Values, device: cm.Device) -> tuple[cm.Array, cm.Array | float]:
    """float32 Arrays with the same leading axes. A single lod on the host stays a number."""
    with np.errstate(over="ignore"):
        points = as_float32(uv, "uv", device)
        if points.shape[-1:] != (2,):
            raise ValueError(f"uv must be (..., 2), not {points.shape}")
        if isinstance(lod, numbers.Real):
            return points, float(np.float32(lod))
        levels = as_float32(lod, "lod", device)
    try:
        shape = np.broadcast_shapes(points.shape[:-1], levels.shape)
    except ValueError:
        raise ValueError(
            f"lod is {levels.shape}, which does not broadcast against uv's {points.shape[:-1]}"
        ) from None
    if points.shape[:-1] != shape:
        points = cm.broadcast_to(points, (*shape, 2))
    return points, levels if levels.shape == shape else cm.broadcast_to(levels, shape)
