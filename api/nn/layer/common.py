"""Dense, embedding, dropout and reshaping layers."""

from __future__ import annotations

from typing import Any

from twinstep.framework.context import context, using
from twinstep.framework.dtypes import DTypeLike
from twinstep.framework.errors import op_error
from twinstep.framework.operands import as_tensor
from twinstep.framework.tensor import Tensor
from twinstep.nn import functional as F
from twinstep.nn.functional.common import padding_row
from twinstep.nn.functional.options import Ints, require_shape
from twinstep.nn.layer.layers import FunctionLayer, Layer
from twinstep.nn.parameter import AttrLike
from twinstep.tensor.convention import conventional

__all__ = [
    "AlphaDropout", "Bilinear", "CosineSimilarity", "Dropout", "Dropout2D", "Dropout3D",
    "Embedding", "FeatureAlphaDropout", "Flatten", "Identity", "Linear", "PairwiseDistance",
    "Unflatten",
]  # fmt: skip


class Identity(Layer):
    """Returns its input. It takes any arguments, so that it can stand in for another layer."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def forward(self, input: Any) -> Any:
        """Return `input` itself."""
        return input


class Linear(Layer):
    """Computes `x @ weight + bias`, with a weight of shape [in_features, out_features]."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        name: str | None = None,
    ) -> None:
        super().__init__()
        self._weight_attr, self._bias_attr, self.name = weight_attr, bias_attr, name
        self.weight = self.create_parameter([in_features, out_features], weight_attr)
        self.bias = self.create_parameter([out_features], bias_attr, is_bias=True)
        self._dtype = self.weight.dtype.name

    def forward(self, input: Tensor) -> Tensor:
        """Map the last axis of `input`."""
        return F.linear(input, self.weight, self.bias)

    def extra_repr(self) -> str:
        """Show the sizes and dtype."""
        rows, columns = self.weight.shape
        return f"in_features={rows}, out_features={columns}, dtype={self.weight.dtype.name}"


class Bilinear(Layer):
    """Computes `x1 @ weight[k] @ x2 + bias[k]` for each output k."""

    def __init__(
        self,
        in1_features: int,
        in2_features: int,
        out_features: int,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        name: str | None = None,
    ) -> None:
        super().__init__()
        self.weight = self.create_parameter([out_features, in1_features, in2_features], weight_attr)
        self.bias = self.create_parameter([1, out_features], bias_attr, is_bias=True)

    def forward(self, x1: Tensor, x2: Tensor) -> Tensor:
        """Combine each row of `x1` with that of `x2`."""
        return F.bilinear(x1, x2, self.weight, self.bias)


class Embedding(Layer):
    """A table of vectors, looked up by integer ids; see `functional.embedding`."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        *,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        _weight: Tensor | None = None,
        _freeze: bool = False,
        device: Any = None,
        dtype: DTypeLike | None = None,
        weight_attr: AttrLike = None,
        name: str | None = None,
    ) -> None:
        super().__init__()
        shape = (num_embeddings, embedding_dim)
        if min(shape) <= 0:
            raise op_error(ValueError, "Embedding", f"the sizes {list(shape)} must be positive")
        self._num_embeddings, self._embedding_dim = shape
        self._padding_idx, self._max_norm, self._norm_type = padding_idx, max_norm, norm_type
        self._sparse, self._scale_grad_by_freq = sparse, scale_grad_by_freq
        if _weight is None:
            self.weight = self.create_parameter(shape, weight_attr, dtype, device=device)
        else:
            self.weight = _weight
            require_shape(_weight, shape, "_weight", "Embedding")
        if _weight is not None or weight_attr is None:
            self.weight.stop_gradient = _freeze
        self.weight.sparse_grad = sparse
        if padding_idx is not None:
            context.mode.create_state(self._clear_padding)

    def _clear_padding(self) -> Any:
        with using(recording=False):
            self.weight[padding_row(self._padding_idx or 0, self._num_embeddings)] = 0
        return self.weight

    @property
    def padding_idx(self) -> int | None:
        """The id that reads as zeros."""
        return self._padding_idx

    @padding_idx.setter
    def padding_idx(self, index: int | None) -> None:
        self._padding_idx = index

    def forward(self, x: Tensor) -> Tensor:
        """Return the vector of each id."""
        return F.embedding(
            x,
            self.weight,
            self._padding_idx,
            self._max_norm,
            self._norm_type,
            self._sparse,
            self._scale_grad_by_freq,
        )

    def extra_repr(self) -> str:
        """Show the sizes and the padding id."""
        padding = "" if self._padding_idx is None else f", padding_idx={self._padding_idx}"
        return f"{self._num_embeddings}, {self._embedding_dim}{padding}"


class TrainingFunctionLayer(FunctionLayer):
    """A FunctionLayer whose function is also told whether the layer is training."""

    def forward(self, input: Tensor) -> Any:
        """Apply the function."""
        return super().forward(input, training=self.training)


class Dropout(TrainingFunctionLayer):
    """Zeroes elements at random in training; see `functional.dropout`."""

    def __init__(
        self,
        p: float = 0.5,
        inplace: bool = False,
        axis: Ints | None = None,
        mode: str = "upscale_in_train",
        name: str | None = None,
    ) -> None:
        super().__init__(F.dropout, p=p, axis=axis, mode=mode, inplace=inplace)


class Dropout2D(TrainingFunctionLayer):
    """Zeroes whole channels of images in training."""

    def __init__(self, p: float = 0.5, data_format: str = "NCHW", name: str | None = None) -> None:
        super().__init__(F.dropout2d, p=p, data_format=data_format)


class Dropout3D(TrainingFunctionLayer):
    """Zeroes whole channels of volumes in training."""

    def __init__(self, p: float = 0.5, data_format: str = "NCDHW", name: str | None = None) -> None:
        super().__init__(F.dropout3d, p=p, data_format=data_format)


class AlphaDropout(TrainingFunctionLayer):
    """Dropout that keeps the mean and variance of SELU's outputs."""

    def __init__(self, p: float = 0.5, name: str | None = None) -> None:
        super().__init__(F.alpha_dropout, p=p)


class FeatureAlphaDropout(TrainingFunctionLayer):
    """AlphaDropout of whole channels."""

    def __init__(self, p: float = 0.5, name: str | None = None) -> None:
        super().__init__(F.feature_alpha_dropout, p=p)


class Flatten(FunctionLayer):
    """Merges the axes from `start_axis` to `stop_axis`."""

    def __init__(self, start_axis: int = 1, stop_axis: int = -1) -> None:
        super().__init__(_flatten, start_axis=start_axis, stop_axis=stop_axis)


def _flatten(input: Tensor, start_axis: int, stop_axis: int) -> Tensor:
    return as_tensor(input).flatten(start_axis, stop_axis)


class Unflatten(FunctionLayer):
    """Splits one axis into `shape`."""

    def __init__(self, axis: int, shape: Any, name: str | None = None) -> None:
        super().__init__(_unflatten, axis=axis, shape=shape)


def _unflatten(input: Tensor, axis: int, shape: Any) -> Tensor:
    return as_tensor(input).unflatten(axis, shape)


class CosineSimilarity(FunctionLayer):
    """Gives the cosine of the angle between two inputs' vectors."""

    _prefix = "_"

    @conventional
    def __init__(self, axis: int = 1, eps: float = 1e-8) -> None:
        super().__init__(F.cosine_similarity, axis=axis, eps=eps)


class PairwiseDistance(FunctionLayer):
    """Gives the p-norm of the difference between two inputs' rows."""

    @conventional
    def __init__(
        self, p: float = 2.0, epsilon: float = 1e-6, keepdim: bool = False, name: str | None = None
    ) -> None:
        super().__init__(F.pairwise_distance, p=p, epsilon=epsilon, keepdim=keepdim)
