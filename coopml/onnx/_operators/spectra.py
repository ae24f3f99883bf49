"""Fourier transforms. A last axis of 1 holds real numbers, and one of 2 holds complex ones."""

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.lib.stride_tricks import sliding_window_view

import coopml as cm

from .._values import Value, cast, integers, precise, widened
from .shapes import dtype_named
from .table import operator

_MOST_MEL_BINS = 2**20  # The host works out their edges.


def _numbers(x: Value) -> Value:
    if x.shape[-1] not in (1, 2):
        raise ValueError(f"the last axis must have a length of 1 or 2, not {x.shape[-1]}")
    x = widened(x)
    if x.shape[-1] == 2:
        x = cm.ascontiguousarray(x).view(np.promote_types(x.dtype, np.complex64))
    return x[..., 0]


def _parts(z: Value, like: Value) -> Value:
    return cast(cm.ascontiguousarray(z)[..., None].view(z.real.dtype), like.dtype)


def _spectrum(z: Value, length: int, axis: int, onesided: int) -> Value:
    if onesided and z.dtype.kind == "c":
        raise ValueError("only a real signal has a one-sided spectrum")
    return (cm.fft.rfft if onesided else cm.fft.fft)(z, length, axis)


@operator("DFT", static=(1, 2))
def transform(
    x: Value,
    dft_length: Value = None,
    axis: Value = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
    opset: int,
) -> Value:
    (axis,) = integers((1 if opset < 20 else -2) if axis is None else axis)
    z, axis = _numbers(x), normalize_axis_index(axis, x.ndim)
    whole = 2 * (z.shape[axis] - 1) if inverse and onesided else z.shape[axis]
    (length,) = integers(whole if dft_length is None else dft_length)
    if inverse:
        return _parts((cm.fft.irfft if onesided else cm.fft.ifft)(z, length, axis), x)
    return _parts(_spectrum(z, length, axis, onesided), x)


@operator("STFT", static=(1, 3))
def short_time_transform(
    x: Value,
    frame_step: Value,
    window: Value = None,
    frame_length: Value = None,
    *,
    onesided: int = 1,
) -> Value:
    # PyTorch's exporter leaves out a real signal's last axis.
    z, (step,) = _numbers(x[..., None] if x.ndim == 2 else x), integers(frame_step)
    whole = (z if window is None else window).shape[-1]
    (length,) = integers(whole if frame_length is None else frame_length)
    if step < 1 or (window is not None and window.shape != (length,)):
        raise ValueError(f"frames of {length} need a window of that length, and a positive step")
    frames = sliding_window_view(z, length, -1)[:, ::step]
    return _parts(_spectrum(frames if window is None else frames * window, length, -1, onesided), x)


@operator("MelWeightMatrix", static=(0, 1, 2, 3, 4), grows=True)
def mel_filters(
    num_mel_bins: Value,
    dft_length: Value,
    sample_rate: Value,
    lower_edge_hertz: Value,
    upper_edge_hertz: Value,
    *,
    output_datatype: int = 1,
    device: cm.Device,
) -> Value:
    """Triangles whose corners are whole frequency bins, evenly spaced on the mel scale."""
    count, length, rate = (int(x.item()) for x in (num_mel_bins, dft_length, sample_rate))
    hertz = np.array([lower_edge_hertz.item(), upper_edge_hertz.item()], float)
    if not 0 <= count <= _MOST_MEL_BINS or min(length, rate) < 1:
        raise ValueError(f"cannot make {count} filters for {length} samples at {rate} Hz")
    if not all(0 <= (length + 1) * edge // rate <= length // 2 for edge in hertz.tolist()):
        raise ValueError(f"the edges {hertz} must be from 0 to half the sample rate")
    low, high = np.log1p(hertz / 700)
    mels = np.linspace(low, high, count + 2, endpoint=False)
    corners = cm.asarray((length + 1) * 700 * np.expm1(mels) // rate, np.int32, device=device)
    left, peak, right = corners[:-2], corners[1:-1], corners[2:]
    bins = precise(cm.arange(length // 2 + 1, dtype=np.int32, device=device))[:, None]
    width = cm.where(bins < peak, peak - left, right - peak)
    weights = cm.maximum(1 - abs(bins - peak) / cm.maximum(width, 1), 0)
    return cast(weights, dtype_named(output_datatype))
