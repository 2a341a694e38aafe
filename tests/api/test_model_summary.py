import pytest

import twinstep as ts
from twinstep import nn


@pytest.mark.parametrize(
    "given", [{"input_size": (None, 3)}, {"input_size": [[1, 3]]}, {"input": ts.ones([1, 3])}]
)
def test_counts_and_leaves_the_model_as_it_was(given, capsys):
    shared = nn.Linear(4, 4)
    net = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1D(4), shared, nn.Dropout(), shared)
    net[3].eval()
    assert ts.summary(net, **given) == {"total_params": 52, "trainable_params": 44}
    assert [layer.training for layer in net] == [True, True, True, False, True]
    assert net[1]._variance.tolist() == [1] * 4
    printed = capsys.readouterr().out
    assert printed.count("Linear-3") == 2
    assert "[[1, 3]]" in printed


def test_several_inputs_with_their_dtypes():
    class Both(nn.Embedding):
        def forward(self, ids, weights):
            return super().forward(ids) * weights

    assert ts.summary(Both(5, 2), [(1, 3), (2,)], ["int64", "float32"])["total_params"] == 10


def test_a_list_as_input_is_one_argument():
    class Listed(nn.Linear):
        def forward(self, pair):
            return super().forward(pair[0]) + pair[1]

    assert ts.summary(Listed(2, 1), input=[ts.ones([2]), ts.ones([1])])["total_params"] == 3
