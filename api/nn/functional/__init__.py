"""The functions that layers compute, with their parameters as arguments."""

# ruff: noqa: F403
from twinstep.base import paths as _paths
from twinstep.nn.functional.activation import *
from twinstep.nn.functional.attention import *
from twinstep.nn.functional.common import *
from twinstep.nn.functional.conv import *
from twinstep.nn.functional.ctc import *
from twinstep.nn.functional.dropouts import *
from twinstep.nn.functional.loss import *
from twinstep.nn.functional.margin_loss import *
from twinstep.nn.functional.norm import *
from twinstep.nn.functional.padding import *
from twinstep.nn.functional.pooling import *
from twinstep.nn.functional.recurrence import *
from twinstep.nn.functional.resize import *
from twinstep.nn.functional.vision import *
from twinstep.tensor.matrices import diag_embed as diag_embed

_paths.share_names(__name__)
