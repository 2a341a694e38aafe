"""Paddle's API, which serves twinstep and Paddle with the same code."""

from workloads import LEARNING_RATE


class Ops:
    """The models' operations."""

    def __init__(self, paddle):
        self._paddle = paddle
        self._functional = functional = paddle.nn.functional
        self.linear, self.cross_entropy = functional.linear, functional.cross_entropy
        self.relu, self.gelu, self.sigmoid = functional.relu, functional.gelu, functional.sigmoid
        self.tanh, self.embedding = paddle.tanh, functional.embedding
        self.binary_cross_entropy = functional.binary_cross_entropy_with_logits

    def split(self, x, parts):
        return self._paddle.split(x, parts, axis=-1)

    def concat(self, parts):
        return self._paddle.concat(parts, axis=-1)

    def layer_norm(self, x, scale, bias):
        return self._functional.layer_norm(x, x.shape[-1:], scale, bias)

    def conv(self, x, weight):
        return self._functional.conv2d(x, weight, padding=1)

    def batch_norm(self, x, p, name):
        parts = ("running_mean", "running_variance", "scale", "bias")
        return self._functional.batch_norm(x, *(p[f"{name}.{k}"] for k in parts), training=True)

    def max_pool(self, x):
        return self._functional.max_pool2d(x, 2)

    def mean_pool(self, x):
        return x.mean(axis=[2, 3])

    def causal_attention(self, query, key, value):
        return self._functional.scaled_dot_product_attention(query, key, value, is_causal=True)

    def with_laplacian(self, function, x):
        if self._paddle.in_dynamic_mode():
            x = x.detach()
        x.stop_gradient = False
        u = function(x)
        slope = self._gradient(u, x)
        curves = [self._gradient(slope[:, i : i + 1], x)[:, i : i + 1] for i in range(2)]
        return u, curves[0] + curves[1]

    def _gradient(self, y, x):
        if self._paddle.in_dynamic_mode():
            return self._paddle.grad(y, x, create_graph=True)[0]
        return self._paddle.static.gradients([y], [x])[0]


def _model(paddle, problem):
    """The loss as a function of the inputs, and the optimizer."""
    parameters = {}
    for name, array in problem.parameters.items():
        attr = paddle.ParamAttr(
            initializer=paddle.nn.initializer.Assign(array),
            trainable=problem.trains and ".running_" not in name,
        )
        parameters[name] = paddle.create_parameter(list(array.shape), "float32", attr=attr)
    ops, loss = Ops(paddle), problem.loss
    trained = [tensor for tensor in parameters.values() if not tensor.stop_gradient]
    optimizer = paddle.optimizer.Adam(LEARNING_RATE, parameters=trained) if trained else None
    return lambda *inputs: loss(ops, parameters, *inputs), optimizer


def build(paddle, mode, problem):
    """See the package's docstring."""
    if mode == "static":
        return list, _static_step(paddle, problem)
    loss_of, optimizer = _model(paddle, problem)

    def train(*inputs):
        loss = loss_of(*inputs)
        loss.backward()
        optimizer.step()
        optimizer.clear_grad(set_to_zero=False)
        return loss

    def convert(arrays):
        return [paddle.to_tensor(array) for array in arrays]

    step = train if problem.trains else loss_of
    return convert, paddle.jit.to_static(step, full_graph=True) if mode == "traced" else step


def _static_step(paddle, problem):
    paddle.enable_static()
    main, startup = paddle.static.Program(), paddle.static.Program()
    feeds = {f"input{i}": array for i, array in enumerate(problem.inputs)}
    with paddle.static.program_guard(main, startup):
        loss_of, optimizer = _model(paddle, problem)
        loss = loss_of(*(paddle.static.data(k, a.shape, a.dtype.name) for k, a in feeds.items()))
        if problem.trains:
            optimizer.minimize(loss)
    executor = paddle.static.Executor(paddle.CPUPlace())
    executor.run(startup)

    def step(*inputs):
        feed = dict(zip(feeds, inputs, strict=True))
        return executor.run(main, feed, [loss], use_program_cache=True)[0]

    return step
