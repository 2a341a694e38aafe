import numpy as np
from numpy.testing import assert_allclose

import twinstep as ts
from twinstep.nn import functional as F
from twinstep.vision import ops


def test_whole_pixel_offsets_shift_an_ordinary_convolution(run):
    rng = np.random.default_rng(0)
    x, weight, offset = (
        rng.normal(size=(1, 2, 4, 4)),
        rng.normal(size=(3, 2, 2, 2)),
        np.zeros((1, 8, 3, 3)),
    )
    offset[:, ::2] = 1
    result = run(lambda x, offset: ops.deform_conv2d(x, offset, weight), x, offset)
    assert_allclose(result, F.conv2d(x, weight, padding=[0, 1, 0, 0]).numpy()[:, :, 1:])


def test_roi_align_of_a_ramp_reads_the_bins_centres(run):
    ramps = np.arange(2.0)[:, None, None, None] * 100 + np.arange(64).reshape(8, 8)
    boxes = np.array([[1.0, 1, 7, 3], [2, 2, 4, 6]])
    result = run(lambda x, boxes: ops.roi_align(x, boxes, [1, 1], (1, 2)), ramps, boxes)
    assert_allclose(result.reshape(2, 2), [[14, 17], [130, 131]])


def test_nms_keeps_the_best_of_each_overlap(run):
    boxes = np.array([[0.0, 0, 2, 2], [0, 0, 2, 3], [5, 5, 6, 6]])
    assert run(lambda *xs: ops.nms(xs[0], 0.5, xs[1]), boxes, [0.5, 0.9, 0.7]).tolist() == [1, 2]


def test_beam_search_finds_a_path_that_starts_worse():
    chances = ts.to_tensor([[0, 0, 0.6, 0.4], [0, 1, 0, 0], [0, 0.4, 0.3, 0.3], [0, 1, 0, 0]])

    def cell(tokens, states):
        return (chances[tokens] + 1e-9).log(), states

    decoder = ts.nn.BeamSearchDecoder(cell, start_token=0, end_token=1, beam_size=2)
    paths, _ = ts.nn.dynamic_decode(decoder, ts.zeros([1, 1]), max_step_num=9)
    assert paths[0].T.tolist() == [[3, 1], [2, 1]]


def test_yolo_boxes_lie_on_their_cells_and_doubtful_ones_are_zero(run):
    x = np.zeros((1, 6, 1, 2))
    x[0, 4, 0, 0] = -5
    boxes, scores = run(lambda x: [*ops.yolo_box(x, [[16, 32]], [4, 6], 1, 0.3, 8)], x)
    assert_allclose(boxes, [[[0, 0, 0, 0], [20, 2, 28, 14]]])
    assert_allclose(scores, [[[0], [0.25]]])
