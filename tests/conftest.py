import numpy as np
import pytest
from hypothesis import HealthCheck, settings

import twinstep as ts

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def eager_mode():
    yield
    ts.disable_static()


def _run(lane, function, *arrays):
    arrays = [np.asarray(array) for array in arrays]
    if lane == "eager":
        results = function(*map(ts.to_tensor, arrays))
        return [out.numpy() for out in results] if isinstance(results, list) else results.numpy()
    program = ts.static.Program()
    feed = {f"x{at}": array for at, array in enumerate(arrays)}
    with ts.static.program_guard(program, ts.static.Program()):
        shapes = {name: [-1] * x.ndim if lane == "unbound" else x.shape for name, x in feed.items()}
        results = function(
            *(ts.static.data(name, shapes[name], x.dtype) for name, x in feed.items())
        )
    if lane in ("composite", "unbound"):
        program = ts.prim.decompose(program)
    values = ts.static.Executor(compiled=lane == "compiled").run(program, feed, results)
    return values if isinstance(results, list) else values[0]


@pytest.fixture(scope="session", params=["eager", "static", "composite", "unbound", "compiled"])
def run(request):
    """Call a function of tensors on arrays in one lane; "unbound" declares every size as -1."""

    def in_lane(function, *arrays):
        return _run(request.param, function, *arrays)

    in_lane.lane = request.param
    return in_lane
