"""The layers, by family."""

# ruff: noqa: F403
from twinstep.base import paths as _paths
from twinstep.nn.layer.activation import *
from twinstep.nn.layer.cells import *
from twinstep.nn.layer.common import *
from twinstep.nn.layer.container import *
from twinstep.nn.layer.conv import *
from twinstep.nn.layer.layers import *
from twinstep.nn.layer.loss import *
from twinstep.nn.layer.norm import *
from twinstep.nn.layer.pooling import *
from twinstep.nn.layer.rnn import *
from twinstep.nn.layer.transformer import *
from twinstep.nn.layer.vision import *

_paths.share_names(__name__)
