"""The tensor functions, which are also names of `twinstep` and, most of them, methods."""
# ruff: noqa: F403

from typing import TYPE_CHECKING

from twinstep.base import paths as _paths
from twinstep.tensor.attribute import *
from twinstep.tensor.contraction import *
from twinstep.tensor.creation import *
from twinstep.tensor.in_place import *
from twinstep.tensor.indexing import *
from twinstep.tensor.joining import *
from twinstep.tensor.linalg import *
from twinstep.tensor.logic import *
from twinstep.tensor.manipulation import *
from twinstep.tensor.math import *
from twinstep.tensor.matrices import *
from twinstep.tensor.norms import *
from twinstep.tensor.random import *
from twinstep.tensor.reduction import *
from twinstep.tensor.scattering import *
from twinstep.tensor.search import *
from twinstep.tensor.special import *
from twinstep.tensor.stat import *

if not TYPE_CHECKING:  # which reads the imports above; without this, `*` would give the submodules
    __all__ = [name for name, value in globals().items() if callable(value)]

_paths.share_names(__name__)
