"""Layers for building neural networks."""

# ruff: noqa: F403
from twinstep.nn import functional as functional
from twinstep.nn import initializer as initializer
from twinstep.nn.layer.activation import *
from twinstep.nn.layer.common import *
from twinstep.nn.layer.container import *
from twinstep.nn.layer.layers import *
from twinstep.nn.layer.loss import *
from twinstep.nn.layer.norm import *
from twinstep.nn.parameter import Parameter as Parameter
