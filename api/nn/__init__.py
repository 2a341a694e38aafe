"""Layers for building neural networks."""

# ruff: noqa: F403
from twinstep.nn import functional as functional
from twinstep.nn import init as init
from twinstep.nn import initializer as initializer
from twinstep.nn import utils as utils
from twinstep.nn.clip import ClipGradByGlobalNorm as ClipGradByGlobalNorm
from twinstep.nn.clip import ClipGradByNorm as ClipGradByNorm
from twinstep.nn.clip import ClipGradByValue as ClipGradByValue
from twinstep.nn.layer.activation import *
from twinstep.nn.layer.cells import *
from twinstep.nn.layer.common import *
from twinstep.nn.layer.container import *
from twinstep.nn.layer.conv import *
from twinstep.nn.layer.decode import *
from twinstep.nn.layer.layers import *
from twinstep.nn.layer.loss import *
from twinstep.nn.layer.norm import *
from twinstep.nn.layer.pooling import *
from twinstep.nn.layer.rnn import *
from twinstep.nn.layer.transformer import *
from twinstep.nn.layer.vision import *
from twinstep.nn.parameter import Parameter as Parameter
