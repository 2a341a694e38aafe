import numpy as np
import pytest
from sklearn import metrics

import twinstep as ts
from twinstep import metric

RNG = np.random.default_rng(0)
SCORES, LABELS = RNG.uniform(size=(60, 5)).astype("float32"), RNG.integers(0, 5, 60)


def test_top_k_accuracy(run):
    result = run(lambda x, y: metric.accuracy(x, y, k=2), SCORES, LABELS)
    assert result.shape == ()
    assert result == pytest.approx(metrics.top_k_accuracy_score(LABELS, SCORES, k=2))


@pytest.mark.parametrize("labels", [LABELS, LABELS[:, None], np.eye(5)[LABELS]])
def test_accuracy_accumulates_over_uneven_batches(labels):
    top = metric.Accuracy((1, 3))
    for part in (slice(0, 7), slice(7, None)):
        top.update(top.compute(ts.to_tensor(SCORES[part]), ts.to_tensor(labels[part])))
    expected = [metrics.top_k_accuracy_score(LABELS, SCORES, k=k) for k in (1, 3)]
    assert top.accumulate() == pytest.approx(expected)
    top.reset()
    assert top.accumulate() == [0, 0]


def test_ties_nan_and_ignored_labels_earn_nothing_extra():
    scores = [[1.0, 1.0], [1.0, 1.0], [np.nan, np.nan], [-1.0, -2.0]]
    marks = metric.Accuracy().compute(scores, [0, 1, 0, -100])
    assert marks.tolist() == [[1], [0], [0], [0]]
    correct, total = ts.zeros([], "int32"), ts.zeros([1], "int32")
    metric.accuracy(scores, [0, 1, 0, -100], correct=correct, total=total)
    assert (correct.item(), total.item()) == (1, 4)


@pytest.mark.parametrize(
    ("ours", "oracle"),
    [
        (metric.Precision, lambda y, p: metrics.precision_score(y, p > 0.5)),
        (metric.Recall, lambda y, p: metrics.recall_score(y, p > 0.5)),
        (metric.Auc, lambda y, p: metrics.roc_auc_score(y, np.floor(p * 4095))),
    ],
)
def test_binary_metrics(ours, oracle):
    truth, chances, measure = LABELS % 2, SCORES[:, 1], ours()
    preds = SCORES[:, :2] if ours is metric.Auc else chances
    measure.update(preds[:9], truth[:9, None])
    measure.update(ts.to_tensor(preds[9:]), truth[9:].tolist())
    assert measure.accumulate() == pytest.approx(oracle(truth, chances))


def test_bad_input():
    with pytest.raises(ValueError, match="probabilities"):
        metric.Auc().update(SCORES[:, :2] - 1, LABELS)
    with pytest.raises(ValueError, match="one label for each row"):
        metric.accuracy(SCORES, LABELS[1:])
