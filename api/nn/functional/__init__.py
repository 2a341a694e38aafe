"""The functions that layers compute, with their parameters as arguments."""

# ruff: noqa: F403
from twinstep.nn.functional.activation import *
from twinstep.nn.functional.common import *
from twinstep.nn.functional.dropouts import *
from twinstep.nn.functional.loss import *
from twinstep.nn.functional.norm import *
