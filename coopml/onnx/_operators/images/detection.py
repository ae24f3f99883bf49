"""What object detectors do with boxes."""

import functools
import math

import numpy as np

import coopml as cm

from ..._values import Value, cast
from ..table import operator

# Suppression takes the candidates in blocks of 32 times this many, best first. A block costs two
# launches and a wait, and each box that it keeps is a dependent read of this many words.
_BLOCK_WORDS = 16
_MOST_SAMPLES = 128  # Along each side of a bin, if the model sets their number.

_BLOCKS = f"const int WORDS = {_BLOCK_WORDS}; const int BLOCK = 32 * WORDS;"
_OVERLAP = """
    vec4 box(int row, int rank) {
        int at = (row * candidates + rank) * 4;
        return vec4(boxes[at], boxes[at + 1], boxes[at + 2], boxes[at + 3]);
    }
    bool overlap(vec4 a, vec4 b) {
        vec2 both = min(a.zw, b.zw) - max(a.xy, b.xy), p = a.zw - a.xy, q = b.zw - b.xy;
        precise float area = both.x * both.y, either = p.x * p.y + q.x * q.y - area;
        return both.x > 0.0 && both.y > 0.0 && area > threshold * either;
    }
"""
# A thread compares one candidate with 32 others of its block, and with a share of the boxes that
# earlier blocks have kept. A row is one class of one image.
_COMPARE = cm.Kernel(
    """
    int row = i / (BLOCK * WORDS), word = i / BLOCK % WORDS, own = i % BLOCK;
    bool lost = start + own >= passed[row];
    if (!lost) {
        vec4 a = box(row, start + own);
        uint bits = 0u;
        if (word >= own / 32)
            for (int k = 0; k < 32; k++)
                bits |= uint(overlap(a, box(row, start + word * 32 + k))) << k;
        overlaps[(row * BLOCK + own) * WORDS + word] = bits;
        for (int k = word; k < counts[row] && !lost; k += WORDS)
            lost = overlap(a, box(row, kept[row * limit + k]));
    }
    if (lost) atomicOr(removed[row * WORDS + own / 32], 1u << own % 32);
    """,
    header=_BLOCKS + _OVERLAP,
    name="nms_compare",
)
# A thread walks one row's block. It keeps the best box that is left, and removes its overlaps.
_SWEEP = cm.Kernel(
    """
    uint gone[WORDS];
    for (int k = 0; k < WORDS; k++) gone[k] = removed[i * WORDS + k];
    for (int k = 0; k < WORDS; k++) removed[i * WORDS + k] = 0u;
    int count = counts[i];
    for (int word = 0; word < WORDS; word++)
        while (gone[word] != ~0u && count < limit) {
            int own = word * 32 + findLSB(~gone[word]);
            kept[i * limit + count] = start + own;
            count++;
            gone[word] |= 1u << own % 32;
            for (int k = 0; k < WORDS; k++) gone[k] |= overlaps[(i * BLOCK + own) * WORDS + k];
        }
    counts[i] = count;
    wanted[i] = count < limit && start + BLOCK < passed[i];
    """,
    header=_BLOCKS,
    name="nms_sweep",
)


def _number(x: Value, default: float) -> float:
    return default if x is None or not x.size else x.item()


def _corners(boxes: Value, centred: int) -> Value:
    """Each box's low corner, and then its high one."""
    a, b = boxes[..., :2], boxes[..., 2:]
    return cm.concat(
        [a - b / 2, a + b / 2] if centred else [cm.minimum(a, b), cm.maximum(a, b)], -1
    )


@operator("NonMaxSuppression", static=(2, 3, 4), waits=True, choices={"center_point_box": [0, 1]})
def suppress(
    boxes: Value,
    scores: Value,
    max_output_boxes_per_class: Value = None,
    iou_threshold: Value = None,
    score_threshold: Value = None,
    *,
    center_point_box: int = 0,
) -> Value:
    (batch, classes, n), threshold = scores.shape, float(_number(iou_threshold, 0))
    if boxes.shape != (batch, n, 4) or not 0 <= threshold <= 1:
        raise ValueError("it needs a box for each score, and an iou_threshold from 0 to 1")
    floor, rows = _number(score_threshold, math.nan), batch * classes
    passes = ~cm.isnan(scores) if math.isnan(floor) else scores > floor
    passed = cm.sum(passes, -1, np.int32)
    candidates = int(passed.max()) if rows else 0
    limit = min(int(_number(max_output_boxes_per_class, 0)), candidates)
    if limit < 1:
        return np.empty((0, 3), np.int64)
    # NaN would come first.
    lowest = np.finfo(np.float32).min
    order = cm.topk(cm.where(passes, cm.maximum(scores, lowest), -math.inf), candidates).indices
    images = cm.arange(batch, device=boxes.device)[:, None, None]
    corners = _corners(boxes, center_point_box).reshape(-1, 4)
    ranked = cm.take(corners, images * n + order, 0, mode="clip")

    zeros, block = functools.partial(cm.zeros, device=boxes.device), 32 * _BLOCK_WORDS
    kept, counts = zeros((rows, limit), np.int32), zeros(rows, np.int32)
    state = {"passed": passed, "kept": kept, "counts": counts, "limit": limit}
    state["overlaps"] = zeros((rows, block, _BLOCK_WORDS), np.uint32)
    state["removed"], wanted = zeros((rows, _BLOCK_WORDS), np.uint32), zeros(rows, bool)
    for start in range(0, candidates, block):
        if start and not wanted.numpy().any():
            break
        given = {"boxes": ranked, "candidates": candidates, "threshold": threshold}
        _COMPARE(rows * block * _BLOCK_WORDS, start=start, **given, **state)
        _SWEEP(rows, start=start, wanted=wanted, **state)
    found = cm.flatnonzero(cm.arange(limit, device=boxes.device) < counts[:, None])
    row = found // limit
    box = cm.take(order, row * candidates + cm.take(kept, found, mode="clip"), mode="clip")
    return cast(cm.stack([row // classes, row % classes, box], 1), np.dtype(np.int64))


# A thread pools one bin of one channel. `size` is the channels, the height and the width of `x`.
_ALIGN = """
    int channel = i % size.x, roi = i / (size.x * bins.x * bins.y);
    ivec2 bin = ivec2(i / (size.x * bins.y) % bins.x, i / size.x % bins.y);
    int image = int(images[roi]);
    cm_check_id(image < 0 ? batch : image, batch);
    real2 low = real2(rois[roi * 4 + 1], rois[roi * 4]) * scale - shift;
    real2 side = real2(rois[roi * 4 + 3], rois[roi * 4 + 2]) * scale - shift - low;
    side = (shift == 0.0 ? max(side, real2(1)) : side) / real2(bins);
    // A division may round a whole number up.
    real2 samples = ratio > 0 ? real2(ratio) : max(ceil(side * (1.0 - 2.5e-7)), real2(0));
    real2 gap = side / samples, first = low + real2(bin) * side + 0.5 * gap;
    ivec2 count = ivec2(ratio);
    if (ratio <= 0) {
        // Samples outside the image are zero, and a box may reach arbitrarily far.
        real2 skipped = max(floor((-1.0 - first) / gap), real2(0));
        first += skipped * gap;
        ivec2 most = 2 * size.yz + 6;
        count = clamp(ivec2(min(samples - skipped, real2(most))), ivec2(0), most);
    }
    real total = 0, top = real2(count) == samples && count.x * count.y > 0 ? -3.4e38 : 0.0;
    for (int k = 0; k < count.x * count.y; k++) {
        real2 at = first + real2(k / count.y, k % count.y) * gap;
        real4 terms = real4(0);
        if (at.x >= -1.0 && at.y >= -1.0 && at.x <= size.y && at.y <= size.z) {
            at = clamp(at, real2(0), real2(size.yz - 1));
            ivec2 a = ivec2(at), b = min(a + 1, size.yz - 1);
            real2 far = at - real2(a), near = 1.0 - far;
            ivec4 p = ((image * size.y + ivec4(a.xx, b.xx)) * size.z + ivec4(a.y, b.y, a.y, b.y));
            p = p * size.x + channel;
            terms = real4(x[p.x], x[p.y], x[p.z], x[p.w]) * real4(near.xx, far.xx);
            terms *= real4(near.y, far.y, near.y, far.y);
        }
        total += terms.x + terms.y + terms.z + terms.w;
        top = max(top, max(max(terms.x, terms.y), max(terms.z, terms.w)));
    }
    y[i] = largest ? top : total / max(samples.x * samples.y, real(1));
"""
_ALIGN_FLOATS, _ALIGN_DOUBLES = (
    cm.Kernel(
        _ALIGN,
        header=f"#define real {one}\n#define real2 {many}2\n#define real4 {many}4",
        name="roi_align",
    )
    for one, many in (("float", "vec"), ("double", "dvec"))
)
_SHIFTS = {"half_pixel": 0.5, "output_half_pixel": 0.0}


@operator(
    "RoiAlign",
    grows=True,
    choices={
        "coordinate_transformation_mode": _SHIFTS,
        "mode": ["avg", "max"],
        "sampling_ratio": range(-1, _MOST_SAMPLES + 1),
    },
)
def pool_boxes(
    x: Value,
    rois: Value,
    batch_indices: Value,
    *,
    coordinate_transformation_mode: str = "half_pixel",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    opset: int,
) -> Value:
    if x.ndim != 4 or batch_indices.ndim != 1 or rois.shape != (len(batch_indices), 4):
        raise ValueError("it needs images, and four corners and an image's number for each box")
    y = cm.empty((len(rois), output_height, output_width, x.shape[1]), x.dtype, device=x.device)
    (_ALIGN_DOUBLES if x.itemsize == 8 else _ALIGN_FLOATS)(
        y.size,
        x=cm.ascontiguousarray(cm.moveaxis(x, 1, -1)),
        rois=rois,
        images=cm.clip(batch_indices, -1, len(x)),
        y=y,
        batch=len(x),
        size=x.shape[1:],
        bins=(output_height, output_width),
        scale=spatial_scale,
        shift=_SHIFTS[coordinate_transformation_mode] if opset >= 16 else 0.0,
        ratio=sampling_ratio,
        largest=mode == "max",
    )
    return cm.moveaxis(y, -1, 1)
