import dataclasses
import warnings

import numpy as np
import pytest

import twinstep as paddle


def observed(value):
    """Return what a caller can see of a value now, as plain data."""
    if isinstance(value, paddle.Tensor):
        return "tensor", value.dtype.name, value.stop_gradient, value.is_leaf, value.numpy()
    if dataclasses.is_dataclass(value):
        return type(value).__name__, observed(vars(value))
    if isinstance(value, dict):
        return type(value).__name__, [(key, observed(item)) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return type(value).__name__, list(map(observed, value))
    return value


def assert_alike(got, wanted):
    assert type(got) is type(wanted)
    if isinstance(wanted, list | tuple):
        assert len(got) == len(wanted)
        for pair in zip(got, wanted, strict=True):
            assert_alike(*pair)
    elif isinstance(wanted, np.ndarray | float):
        np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-5, strict=True)
    else:
        assert got == wanted


@dataclasses.dataclass
class Outcome:
    functions: list
    warnings: list

    @property
    def counts(self):
        """The calls that were reused, traced and eager."""
        each = [dataclasses.astuple(function.counts) for function in self.functions]
        return tuple(map(sum, zip(*each, strict=True)))

    def __repr__(self):
        return "\n".join(function.explain() for function in self.functions)


@pytest.fixture
def as_in_eager():
    """Run a scenario with plain and then with traced functions, and compare all that it yields."""

    def compare(scenario, **options):
        functions = []

        def compiled(function):
            traced = paddle.jit.to_static(function, **options)
            functions.append(traced.forward if isinstance(traced, paddle.nn.Layer) else traced)
            return traced

        paddle.seed(0)
        wanted = list(map(observed, scenario(lambda function: function)))
        paddle.seed(0)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            got = list(map(observed, scenario(compiled)))
        assert wanted
        assert_alike(got, wanted)
        said = [str(w.message) for w in caught if w.category is paddle.jit.TracingWarning]
        return Outcome(functions, said)

    return compare
