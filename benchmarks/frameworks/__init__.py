"""Each framework's own way to write the models' operations and a training step.

A module's `build(framework, mode, problem)` returns `(convert, step)`: `convert` turns the NumPy
inputs into the framework's own, and `step(*inputs)` trains once and returns the loss.
"""

import importlib

# Runner: (module here, framework, mode).
RUNNERS = {
    "traced": ("paddle_api", "twinstep", "traced"),
    "executor": ("paddle_api", "twinstep", "static"),
    "eager": ("paddle_api", "twinstep", "eager"),
    "jax": ("jax_api", "jax", "compiled"),
    "torch": ("torch_api", "torch", "eager"),
    "torch-compile": ("torch_api", "torch", "compiled"),
    "paddle": ("paddle_api", "paddle", "eager"),
    "paddle-static": ("paddle_api", "paddle", "static"),
}
PEERS = [runner for runner, (_, framework, _) in RUNNERS.items() if framework != "twinstep"]


def build(runner, problem):
    """Import only this runner's framework, and build the problem's step in it."""
    module, framework, mode = RUNNERS[runner]
    builder = importlib.import_module(f"{__name__}.{module}")
    return builder.build(importlib.import_module(framework), mode, problem)
