"""Deformable convolution, region pooling, box decoding and non-maximum suppression."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from twinstep import nn
from twinstep.framework import dtypes
from twinstep.framework.arithmetic import maximum, minimum
from twinstep.framework.dtypes import Array
from twinstep.framework.errors import op_error
from twinstep.framework.operands import as_tensor, astype, floating, full
from twinstep.framework.ops import elementwise as ew
from twinstep.framework.ops.batch_norm import along
from twinstep.framework.ops.index import check_index
from twinstep.framework.ops.reduce import cumsum, reduce_max
from twinstep.framework.ops.shape import concat, iota, reshape
from twinstep.framework.ops.sliding import Slide, slid_shape
from twinstep.framework.registry import register_op
from twinstep.framework.sizes import new_symbol
from twinstep.framework.tensor import Tensor, snapshot
from twinstep.framework.types import TensorType
from twinstep.nn.functional.options import Ints, per_axis, require_rank, require_shape
from twinstep.nn.functional.regions import sliding_table
from twinstep.nn.functional.vision import on_border, sample
from twinstep.nn.layer.conv import _ConvNd
from twinstep.nn.layer.layers import FunctionLayer
from twinstep.nn.parameter import AttrLike
from twinstep.tensor.creation import meshgrid

__all__ = [
    "ConvNormActivation", "DeformConv2D", "RoIAlign", "deform_conv2d", "nms", "roi_align",
    "yolo_box",
]  # fmt: skip


def deform_conv2d(
    x: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: Ints = 0,
    dilation: Ints = 1,
    deformable_groups: int = 1,
    groups: int = 1,
    mask: Tensor | None = None,
    name: str | None = None,
) -> Tensor:
    """Convolve with each tap moved by `offset`, in (row, column) pairs, and scaled by `mask`."""
    op, x, offset, weight = "deform_conv2d", floating(x), floating(offset), as_tensor(weight)
    require_rank(x, [4], op)
    (batch, channels, *sizes), (outputs, _, *kernel) = x.shape, weight.shape
    require_shape(weight, (outputs, channels // groups, *kernel[:2]), "the weight", op, x)
    slide = Slide(
        strides=per_axis(stride, 2, "stride", op),
        padding=tuple((width, width) for width in per_axis(padding, 2, "padding", op, 0)),
        dilations=per_axis(dilation, 2, "dilation", op),
    )
    counts, taps = slid_shape(tuple(sizes), tuple(kernel), slide), kernel[0] * kernel[1]
    require_shape(offset, (batch, deformable_groups * taps * 2, *counts), "the offsets", op, x)
    planes = batch * deformable_groups
    moves = reshape(offset, shape=(planes, *kernel, 2, *counts, 1))
    positions = []
    for at in range(2):
        table = sliding_table(counts[at], kernel[at], slide["strides"][at], slide["dilations"][at])
        shape = (kernel[0], 1, counts[0], 1, 1) if at == 0 else (kernel[1], 1, counts[1], 1)
        starts = reshape(table.T - slide["padding"][at][0], shape=shape)
        positions.append(moves[:, :, :, at] + astype(starts, moves.dtype))
    images = reshape(x, shape=(planes, channels // deformable_groups, *sizes))
    values = sample(images, along(iota(size=planes), 0, 6), positions)
    if mask is not None:
        require_shape(
            mask := as_tensor(mask), (batch, deformable_groups * taps, *counts), "mask", op
        )
        values = values * reshape(mask, shape=(planes, *kernel, *counts, 1))
    depth, area = channels // groups * taps, counts[0] * counts[1]
    columns = reshape(values.transpose([0, 5, 1, 2, 3, 4]), shape=(batch, groups, depth, area))
    result = reshape(weight, shape=(groups, outputs // groups, depth)) @ columns
    result = reshape(result, shape=(batch, outputs, *counts))
    return result if bias is None else result + along(as_tensor(bias), 1, 4)


class DeformConv2D(_ConvNd):
    """Applies `deform_conv2d`."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints = 1,
        padding: Ints = 0,
        dilation: Ints = 1,
        deformable_groups: int = 1,
        groups: int = 1,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
    ) -> None:
        layout = in_channels, out_channels, kernel_size, stride, padding, dilation, groups
        super().__init__(2, *layout, weight_attr, bias_attr, "NCHW")
        self._deformable_groups = deformable_groups

    def forward(self, x: Tensor, offset: Tensor, mask: Tensor | None = None) -> Tensor:
        """Convolve `x`."""
        layout = self._stride, self._padding, self._dilation, self._deformable_groups, self._groups
        return deform_conv2d(x, offset, self.weight, self.bias, *layout, mask)


def _indices_type(*inputs: TensorType, **_: Any) -> TensorType:
    return inputs[0].like([new_symbol()], dtypes.int64)


_count_up = register_op("count_up", _indices_type, lambda stop: np.arange(stop), dynamic=True)


def _bin_samples(
    start: Tensor, length: Tensor, bins: int, ratio: int, size: Any
) -> tuple[Tensor, Tensor]:
    """Return the positions and weights, [boxes, bins, samples], of the samples on one axis."""
    width = along(length / bins, 0, 3)
    if ratio > 0:
        counts, steps = full((), ratio, width.dtype), iota(size=ratio)
    else:
        counts = ew.ceil(width)
        most = reduce_max(astype(counts, dtypes.int64), axes=(0, 1, 2), keepdim=False)
        steps = _count_up(maximum(most, 0))
    steps, share = astype(steps, width.dtype), 1 / maximum(counts, 1)
    places = along(astype(iota(size=bins), width.dtype), 1, 3) + (steps + 0.5) * share
    position = along(start, 0, 3) + places * width
    return on_border(position, size), ew.masked(
        (steps < counts) & (position >= -1) & (position <= size), share
    )


def roi_align(
    x: Tensor,
    boxes: Tensor,
    boxes_num: Tensor,
    output_size: Ints,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = True,
    name: str | None = None,
) -> Tensor:
    """Pool each box (left, top, right, bottom) into `output_size` means of bilinear samples.

    `boxes_num` counts each image's boxes. A bin has `sampling_ratio` samples an axis, or by
    default one a pixel.
    """
    op, x, boxes, boxes_num = (
        "roi_align",
        floating(x),
        floating(boxes),
        as_tensor(boxes_num, "int64"),
    )
    require_rank(x, [4], op)
    require_shape(boxes, (*boxes.shape[:1], 4), "the boxes", op)
    require_shape(boxes_num, (x.shape[0],), "boxes_num", op, x)
    count, bins = boxes.shape[0], per_axis(output_size, 2, "output_size", op)
    images = (along(iota(size=count), 0, 2) >= cumsum(boxes_num, axis=0)).sum(1)
    corners = snapshot(boxes, tracked=False) * spatial_scale - 0.5 * aligned
    positions, weights = [], []
    for at, shape in enumerate(([count, bins[0], 1], [count, 1, bins[1]])):
        start, length = corners[:, 1 - at], corners[:, 3 - at] - corners[:, 1 - at]
        length = length if aligned else maximum(length, 1)
        position, weight = _bin_samples(start, length, bins[at], sampling_ratio, x.shape[2 + at])
        shape += [1, position.shape[2], 1] if at else [position.shape[2], 1, 1]
        positions.append(reshape(position, shape=tuple(shape)))
        weights.append(reshape(weight, shape=tuple(shape)))
    owners = along(check_index(images, size=x.shape[0], wrap=False), 0, 6)
    values = sample(x, owners, positions) * astype(weights[0] * weights[1], x.dtype)
    return values.sum([3, 4]).transpose([0, 3, 1, 2])


class RoIAlign(FunctionLayer):
    """Applies `roi_align`."""

    _prefix = "_"

    def __init__(self, output_size: Ints, spatial_scale: float = 1.0) -> None:
        super().__init__(roi_align, output_size=output_size, spatial_scale=spatial_scale)

    def forward(self, x: Tensor, boxes: Tensor, boxes_num: Tensor, aligned: bool = True) -> Any:
        """Pool the boxes."""
        return super().forward(x, boxes, boxes_num, aligned=aligned)


def yolo_box(
    x: Tensor,
    img_size: Tensor,
    anchors: Sequence[int],
    class_num: int,
    conf_thresh: float,
    downsample_ratio: int,
    clip_bbox: bool = True,
    name: str | None = None,
    scale_x_y: float = 1.0,
    iou_aware: bool = False,
    iou_aware_factor: float = 0.5,
) -> tuple[Tensor, Tensor]:
    """Decode a YOLOv3 head into boxes (left, top, right, bottom) and their scores by class.

    `img_size` holds each image's height and width. Both results are untracked, and zero where
    the confidence is below `conf_thresh`.
    """
    op, x, count = "yolo_box", snapshot(floating(x), tracked=False), len(anchors) // 2
    require_rank(x, [4], op)
    batch, _, rows, columns = x.shape
    require_shape(x, (batch, count * (5 + iou_aware + class_num), rows, columns), "the input", op)
    require_shape(img_size := as_tensor(img_size, x.dtype), (batch, 2), "img_size", op, x)
    fields = reshape(x[:, count * iou_aware :], shape=(batch, count, 5 + class_num, rows, columns))
    fields = fields.transpose([0, 1, 3, 4, 2])
    confidence = fields[..., 4:5].sigmoid()
    if iou_aware:
        overlap = x[:, :count, :, :, None].sigmoid()
        confidence = confidence ** (1 - iou_aware_factor) * overlap**iou_aware_factor
    grid = as_tensor([columns, rows], x.dtype)
    cells = as_tensor(meshgrid(iota(size=rows), iota(size=columns))[::-1], x.dtype)
    offsets = (fields[..., :2].sigmoid() - 0.5) * scale_x_y + 0.5
    centres = (cells.transpose([1, 2, 0]) + offsets) / grid
    priors = reshape(as_tensor(anchors, x.dtype), shape=(count, 1, 1, 2))
    halves = fields[..., 2:4].exp() * priors / (grid * (2 * downsample_ratio))
    image = img_size[:, None, None, None, ::-1]
    low, high = (centres - halves) * image, (centres + halves) * image
    if clip_bbox:
        low, high = maximum(low, 0), minimum(high, image - 1)
    boxes, scores = (
        ew.masked(confidence >= conf_thresh, values).flatten(1, 3)
        for values in (concat(low, high, axis=4), fields[..., 5:].sigmoid() * confidence)
    )
    return boxes, scores


def _suppress(
    boxes: Array, scores: Array, kinds: Array, *, threshold: float, wanted: tuple[int, ...] | None
) -> Array:
    waiting, kept = np.argsort(-scores, kind="stable"), []
    if wanted is not None:
        waiting = waiting[np.isin(kinds[waiting], wanted)]
    areas = (boxes[:, 2:] - boxes[:, :2]).prod(1)
    while len(waiting):
        best, waiting = waiting[0], waiting[1:]
        kept.append(best)
        low = np.maximum(boxes[best, :2], boxes[waiting, :2])
        high = np.minimum(boxes[best, 2:], boxes[waiting, 2:])
        shared = np.maximum(high - low, 0).prod(1)
        overlaps = shared / (areas[best] + areas[waiting] - shared) > threshold
        waiting = waiting[~overlaps | (kinds[waiting] != kinds[best])]
    return np.array(kept, np.int64)


_nms = register_op("nms", _indices_type, _suppress, dynamic=True)


def nms(
    boxes: Tensor,
    iou_threshold: float = 0.3,
    scores: Tensor | None = None,
    category_idxs: Tensor | None = None,
    categories: Sequence[int] | None = None,
    top_k: int | None = None,
) -> Tensor:
    """Return, best first, the boxes that no better one of their category overlaps too much."""
    boxes = floating(boxes)
    require_shape(boxes, (*boxes.shape[:1], 4), "the boxes", "nms")
    if (category_idxs is None) != (categories is None):
        raise op_error(ValueError, "nms", "give category_idxs and categories together")
    rows = (boxes.shape[0],)
    columns = [
        full(rows, 0, boxes.dtype) if x is None else as_tensor(x) for x in (scores, category_idxs)
    ]
    for column in columns:
        require_shape(column, rows, "the scores and categories", "nms", boxes)
    wanted = None if categories is None else tuple(map(int, categories))
    return _nms(boxes, *columns, threshold=float(iou_threshold), wanted=wanted)[:top_k]


class ConvNormActivation(nn.Sequential):
    """A convolution that by default keeps the size, then a norm and an activation."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int = 3,
        stride: Ints = 1,
        padding: Any = None,
        groups: int = 1,
        norm_layer: Callable[[int], nn.Layer] | None = nn.BatchNorm2D,
        activation_layer: Callable[[], nn.Layer] | None = nn.ReLU,
        dilation: int = 1,
        bias: AttrLike = None,
    ) -> None:
        padding = (kernel_size - 1) // 2 * dilation if padding is None else padding
        layout = in_channels, out_channels, kernel_size, stride, padding, dilation, groups
        super().__init__(nn.Conv2D(*layout, bias_attr=norm_layer is None if bias is None else bias))
        if norm_layer is not None:
            self.append(norm_layer(out_channels))
        if activation_layer is not None:
            self.append(activation_layer())
