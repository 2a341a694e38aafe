"""Optimizers, which run eagerly, in a Program and in a traced step."""

from twinstep.optimizer import lr
from twinstep.optimizer.adam import Adam, Adamax, AdamW, Lamb
from twinstep.optimizer.first_order import SGD, Adadelta, Adagrad, Momentum, RMSProp
from twinstep.optimizer.lbfgs import LBFGS
from twinstep.optimizer.optimizer import Optimizer

__all__ = [
    "LBFGS",
    "SGD",
    "Adadelta",
    "Adagrad",
    "Adam",
    "AdamW",
    "Adamax",
    "Lamb",
    "Momentum",
    "Optimizer",
    "RMSProp",
    "lr",
]
