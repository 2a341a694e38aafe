"""Layers for building neural networks."""

# ruff: noqa: F403
from twinstep.nn import functional as functional
from twinstep.nn import init as init
from twinstep.nn import initializer as initializer
from twinstep.nn import utils as utils
from twinstep.nn.clip import ClipGradByGlobalNorm as ClipGradByGlobalNorm
from twinstep.nn.clip import ClipGradByNorm as ClipGradByNorm
from twinstep.nn.clip import ClipGradByValue as ClipGradByValue
from twinstep.nn.decode import *
from twinstep.nn.layer import *
from twinstep.nn.parameter import Parameter as Parameter
