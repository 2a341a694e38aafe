"""Normalisation layers."""

from __future__ import annotations

import math
from typing import Any

from twinstep.distributed.world import get_world_size
from twinstep.framework import dtypes
from twinstep.framework.dtypes import DTypeLike
from twinstep.framework.errors import op_error
from twinstep.framework.operands import as_shape, as_tensor
from twinstep.framework.tensor import Tensor
from twinstep.nn import functional as F
from twinstep.nn.functional.activation import activation_named
from twinstep.nn.functional.norm import as_matrix, power_iteration
from twinstep.nn.functional.options import Ints, require_rank
from twinstep.nn.initializer import Constant, Normal
from twinstep.nn.layer.layers import FunctionLayer, Layer
from twinstep.nn.parameter import AttrLike, ParamAttr
from twinstep.tensor.convention import conventional

__all__ = [
    "BatchNorm", "BatchNorm1D", "BatchNorm2D", "BatchNorm3D", "GroupNorm", "InstanceNorm1D",
    "InstanceNorm2D", "InstanceNorm3D", "LayerNorm", "LocalResponseNorm", "SpectralNorm",
    "SyncBatchNorm",
]  # fmt: skip


class _Affine(Layer):
    """A layer with a weight that starts at 1 and a bias that starts at 0."""

    _weight_name = "weight"
    weight: Any

    def __init__(
        self,
        size: Any,
        epsilon: float,
        weight_attr: AttrLike,
        bias_attr: AttrLike,
        dtype: DTypeLike | None = None,
        device: Any = None,
    ) -> None:
        super().__init__()
        self._epsilon, self._weight_attr, self._bias_attr = epsilon, weight_attr, bias_attr
        weight = self.create_parameter([size], weight_attr, dtype, False, Constant(1), device)
        setattr(self, self._weight_name, weight)
        self.bias = self.create_parameter([size], bias_attr, dtype, True, None, device)


class LayerNorm(_Affine):
    """Standardises over the last axes. The weight and bias are flat."""

    @conventional
    def __init__(
        self,
        normalized_shape: Ints,
        epsilon: float = 1e-5,
        *,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: Any = None,
        dtype: DTypeLike | None = None,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        name: str | None = None,
    ) -> None:
        shape: list[Any] = list(as_shape(normalized_shape, "LayerNorm"))
        weight_attr = weight_attr if elementwise_affine else False
        bias_attr = bias_attr if elementwise_affine and bias else False
        super().__init__(math.prod(shape), epsilon, weight_attr, bias_attr, dtype, device)
        self._normalized_shape = shape

    def forward(self, input: Tensor) -> Tensor:
        """Normalise `input`."""
        return F.layer_norm(input, self._normalized_shape, self.weight, self.bias, self._epsilon)

    def extra_repr(self) -> str:
        """Show the shape and epsilon."""
        return f"normalized_shape={self._normalized_shape}, epsilon={self._epsilon}"


class GroupNorm(_Affine):
    """Standardises each sample's groups of channels."""

    @conventional
    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        epsilon: float = 1e-5,
        *,
        affine: bool = True,
        device: Any = None,
        dtype: DTypeLike | None = None,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        weight_attr, bias_attr = affine and weight_attr, affine and bias_attr
        super().__init__(num_channels, epsilon, weight_attr, bias_attr, dtype, device)
        self._num_groups, self._num_channels = num_groups, num_channels
        self._data_format = data_format

    def forward(self, input: Tensor) -> Tensor:
        """Normalise `input`."""
        return F.group_norm(
            input, self._num_groups, self._epsilon, self.weight, self.bias, self._data_format
        )

    def extra_repr(self) -> str:
        """Show the sizes."""
        return f"num_groups={self._num_groups}, num_channels={self._num_channels}"


class _InstanceNormBase(_Affine):
    _weight_name = "scale"
    _ranks: tuple[int, ...] = (2, 3, 4, 5)
    scale: Any

    def __init__(
        self,
        num_features: int,
        epsilon: float = 1e-5,
        momentum: float = 0.9,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__(num_features, epsilon, weight_attr, bias_attr)
        self._num_features, self._data_format = num_features, data_format

    def forward(self, input: Tensor) -> Tensor:
        """Normalise `input`."""
        require_rank(as_tensor(input), self._ranks, "instance_norm")
        return F.instance_norm(
            input,
            weight=self.scale,
            bias=self.bias,
            eps=self._epsilon,
            data_format=self._data_format,
        )

    def extra_repr(self) -> str:
        """Show the size and epsilon."""
        return f"num_features={self._num_features}, epsilon={self._epsilon}"


class InstanceNorm1D(_InstanceNormBase):
    """Instance normalisation of sequences."""

    _ranks = (2, 3)

    def __init__(
        self,
        num_features: int,
        epsilon: float = 1e-5,
        momentum: float = 0.9,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        data_format: str = "NCL",
        name: str | None = None,
    ) -> None:
        super().__init__(num_features, epsilon, momentum, weight_attr, bias_attr, data_format)


class InstanceNorm2D(_InstanceNormBase):
    """Instance normalisation of images."""

    _ranks = (4,)


class InstanceNorm3D(_InstanceNormBase):
    """Instance normalisation of volumes."""

    _ranks = (5,)

    def __init__(
        self,
        num_features: int,
        epsilon: float = 1e-5,
        momentum: float = 0.9,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        data_format: str = "NCDHW",
        name: str | None = None,
    ) -> None:
        super().__init__(num_features, epsilon, momentum, weight_attr, bias_attr, data_format)


class _BatchNormBase(_Affine):
    """Holds the running statistics as the untrained parameters `_mean` and `_variance`."""

    _ranks: tuple[int, ...] = (2, 3, 4, 5)

    def __init__(
        self,
        num_features: int,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        data_format: str = "NCHW",
        use_global_stats: bool | None = None,
        name: str | None = None,
    ) -> None:
        names = (None, None) if name is None else (f"{name}_mean", f"{name}_variance")
        self._set_up(num_features, epsilon, weight_attr, bias_attr, dtypes.default.float, names)
        self._momentum, self._data_format = momentum, data_format
        self._use_global_stats, self._name = use_global_stats, name

    def _set_up(
        self,
        size: int,
        epsilon: float,
        weight_attr: AttrLike,
        bias_attr: AttrLike,
        dtype: DTypeLike,
        names: tuple[str | None, str | None],
    ) -> None:
        dtype = dtypes.common_dtype(dtypes.as_dtype(dtype), dtypes.float32)
        _Affine.__init__(self, size, epsilon, weight_attr, bias_attr, dtype)
        self._num_features = size
        self._mean, self._variance = (
            self.create_parameter([size], ParamAttr(name, Constant(start), trainable=False), dtype)
            for start, name in enumerate(names)
        )

    def forward(self, input: Tensor) -> Tensor:
        """Normalise `input`; see `functional.batch_norm`."""
        require_rank(as_tensor(input), self._ranks, "batch_norm")
        return F.batch_norm(
            input,
            self._mean,
            self._variance,
            self.weight,
            self.bias,
            self.training,
            self._momentum,
            self._epsilon,
            self._data_format,
            self._use_global_stats,
        )

    def extra_repr(self) -> str:
        """Show the settings."""
        settings = f"momentum={self._momentum}, epsilon={self._epsilon}"
        return f"num_features={self._num_features}, {settings}, data_format={self._data_format}"


class BatchNorm1D(_BatchNormBase):
    """Batch normalisation of rows or sequences."""

    _ranks = (2, 3)

    def __init__(
        self,
        num_features: int,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        data_format: str = "NCL",
        use_global_stats: bool | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(
            num_features,
            momentum,
            epsilon,
            weight_attr,
            bias_attr,
            data_format,
            use_global_stats,
            name,
        )


class BatchNorm2D(_BatchNormBase):
    """Batch normalisation of images."""

    _ranks = (4,)


class BatchNorm3D(_BatchNormBase):
    """Batch normalisation of volumes."""

    _ranks = (5,)

    def __init__(
        self,
        num_features: int,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        data_format: str = "NCDHW",
        use_global_stats: bool | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(
            num_features,
            momentum,
            epsilon,
            weight_attr,
            bias_attr,
            data_format,
            use_global_stats,
            name,
        )


class BatchNorm(_BatchNormBase):
    """Batch normalisation of any rank, followed by the activation that `act` names.

    With `trainable_statistics` it uses the batch's statistics in evaluation too. `in_place` is a
    hint about memory, which changes no result.
    """

    def __init__(
        self,
        num_channels: int,
        act: str | None = None,
        is_test: bool = False,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        param_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        dtype: DTypeLike = "float32",
        data_layout: str = "NCHW",
        in_place: bool = False,
        moving_mean_name: str | None = None,
        moving_variance_name: str | None = None,
        do_model_average_for_mean_and_var: bool = True,
        use_global_stats: bool = False,
        trainable_statistics: bool = False,
    ) -> None:
        names = (moving_mean_name, moving_variance_name)
        self._set_up(num_channels, epsilon, param_attr, bias_attr, dtype, names)
        self._mean.do_model_average = do_model_average_for_mean_and_var
        self._variance.do_model_average = do_model_average_for_mean_and_var
        self._momentum, self._data_format, self._act = momentum, data_layout, act
        self._use_global_stats = use_global_stats or (False if trainable_statistics else None)
        self._activation = None if act is None else activation_named(act)
        self.training = not is_test

    def forward(self, input: Tensor) -> Tensor:
        """Normalise and activate `input`."""
        result = super().forward(input)
        return result if self._activation is None else self._activation(result)


class SyncBatchNorm(_BatchNormBase):
    """Batch normalisation of any rank, for one process; with more it raises in training."""

    def __init__(
        self,
        num_features: int,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        attrs = [
            ParamAttr(trainable=False) if attr is False else attr
            for attr in (weight_attr, bias_attr)
        ]
        super().__init__(
            num_features, momentum, epsilon, attrs[0], attrs[1], data_format, None, name
        )

    def forward(self, x: Tensor) -> Tensor:
        """Normalise `x`."""
        if self.training and get_world_size() > 1:
            problem = "statistics are not shared between processes; use BatchNorm"
            raise op_error(NotImplementedError, "SyncBatchNorm", problem)
        return super().forward(x)

    @classmethod
    def convert_sync_batchnorm(cls, layer: Layer) -> Layer:
        """Return `layer` with each BatchNorm1D, 2D or 3D replaced, keeping its parameters."""
        if isinstance(layer, BatchNorm1D | BatchNorm2D | BatchNorm3D):
            synced = cls(layer._num_features, layer._momentum, layer._epsilon)
            synced._data_format, synced.training = layer._data_format, layer.training
            synced._use_global_stats = layer._use_global_stats
            for name in ("weight", "bias", "_mean", "_variance"):
                setattr(synced, name, getattr(layer, name))
            return synced
        for name, child in list(layer.named_children()):
            layer.add_sublayer(name, cls.convert_sync_batchnorm(child))
        return layer


class LocalResponseNorm(FunctionLayer):
    """Applies `functional.local_response_norm`."""

    def __init__(
        self,
        size: int,
        alpha: float = 1e-4,
        beta: float = 0.75,
        k: float = 1.0,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__(
            F.local_response_norm, size=size, alpha=alpha, beta=beta, k=k, data_format=data_format
        )


class SpectralNorm(Layer):
    """Divides a weight by its largest singular value, found by power iteration."""

    def __init__(
        self,
        weight_shape: Ints,
        dim: int = 0,
        power_iters: int = 1,
        eps: float = 1e-12,
        dtype: DTypeLike = "float32",
    ) -> None:
        super().__init__()
        self._dim, self._power_iters, self._eps = dim, power_iters, eps
        shape: list[Any] = list(as_shape(weight_shape, "SpectralNorm"))
        attr = ParamAttr(initializer=Normal(), trainable=False)
        self.weight_u = self.create_parameter([shape.pop(dim)], attr, dtype)
        self.weight_v = self.create_parameter([math.prod(shape)], attr, dtype)

    def forward(self, x: Tensor) -> Tensor:
        """Normalise the weight `x`."""
        matrix = as_matrix(x, self._dim % x.ndim)
        u, v = power_iteration(matrix, self.weight_u, self.weight_v, self._power_iters, self._eps)
        return x / (u @ (matrix @ v))
