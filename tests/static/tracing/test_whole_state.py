"""Threads, forks, errors and Ctrl-C leave right results and whole state, and memory stays flat."""

import gc
import multiprocessing
import signal
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import twinstep as paddle
from twinstep import nn, optimizer
from twinstep.jit import to_static


class Counter:
    """Each step takes exactly 1 from every element of every parameter, and returns their sum."""

    def __init__(self, size=8, clears=True):
        zero = nn.initializer.Constant(0.0)
        self.parameters = [
            paddle.create_parameter([size], "float32", default_initializer=zero) for _ in range(3)
        ]
        self.optimizer = optimizer.SGD(1.0, parameters=self.parameters)
        self.table, self.clears, self.error = paddle.ones([2]), clears, None
        self.step = to_static(self.eager_step)

    def eager_step(self, index):
        self.optimizer.clear_grad()
        loss = sum(parameter.sum() for parameter in self.parameters)
        loss.backward()
        if self.error is not None:
            raise self.error
        self.optimizer.step()
        if self.clears:
            self.optimizer.clear_grad()
        return loss.detach() * self.table[index]

    def steps_taken(self):
        (value,) = np.unique([parameter.numpy() for parameter in self.parameters])
        return -value


ZERO = paddle.to_tensor(0)


def test_threads_that_read_get_their_own_results():
    layer = nn.Linear(16, 16)
    function, weight = to_static(lambda x: paddle.tanh(layer(x))), layer.weight.numpy()

    def work(seed):
        x = np.random.default_rng(seed).random((2 + seed % 2, 16), "float32")
        np.testing.assert_allclose(function(paddle.to_tensor(x)), np.tanh(x @ weight), atol=1e-5)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(400)))
    assert function.counts.traced == 2


@pytest.mark.parametrize("clears", [True, False])
def test_threads_that_train_take_turns(clears):
    counter = Counter(clears=clears)
    with ThreadPoolExecutor(4) as pool:
        losses = list(pool.map(lambda _: counter.step(ZERO).item(), range(400)))
    assert sorted(losses, reverse=True) == [-24 * step for step in range(400)]
    assert counter.steps_taken() == 400


@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
def test_a_child_forked_while_another_thread_trains():
    counter, stop = Counter(50_000), threading.Event()
    for _ in range(3):
        counter.step(ZERO)

    def train():
        while not stop.is_set():
            counter.step(ZERO)

    def child():
        before = counter.steps_taken()
        counter.step(ZERO)
        assert counter.steps_taken() == before + 1
        assert to_static(lambda x: x + 1)(ZERO).item() == 1

    thread = threading.Thread(target=train)
    thread.start()
    children = [multiprocessing.get_context("fork").Process(target=child) for _ in range(3)]
    try:
        for process in children:
            process.start()
    finally:
        stop.set()
        thread.join()
    for process in children:
        process.join(60)
        process.kill()
    assert [process.exitcode for process in children] == [0] * 3


@pytest.mark.parametrize("warm", [0, 3])
def test_a_bad_index_leaves_the_state_as_it_was(warm):
    counter = Counter()
    for _ in range(warm):
        counter.step(ZERO)
    with pytest.raises(IndexError, match="test_whole_state"):
        counter.step(paddle.to_tensor(5))
    assert counter.steps_taken() == warm
    assert counter.step(ZERO).item() == -24 * warm


@pytest.mark.parametrize(("error", "grad"), [(KeyError, 1), (KeyboardInterrupt, 0)])
def test_an_exception_in_the_python(error, grad):
    """An error keeps what eager mode would have done by then; Ctrl-C keeps nothing."""
    counter = Counter()
    counter.step(ZERO)
    counter.error = error
    with pytest.raises(error):
        counter.step(ZERO)
    assert counter.steps_taken() == 1
    assert [parameter.grad.tolist() for parameter in counter.parameters] == [[grad] * 8] * 3
    counter.error = None
    assert counter.step(ZERO).item() == -24


@pytest.mark.filterwarnings("ignore::twinstep.jit.TracingWarning")
@pytest.mark.parametrize("warm", [0, 1, 10])
def test_a_failed_call_puts_back_the_python_state_that_it_changed(warm):
    layer, log, table = nn.Layer(), [], paddle.ones([2])
    layer.register_buffer("total", paddle.zeros([]))

    @to_static
    def function(index):
        layer.total = layer.total + table[index]
        log.append(layer.total)

    for _ in range(warm):
        function(ZERO)
    with pytest.raises(IndexError):
        function(paddle.to_tensor(5))
    function(ZERO)
    assert [x.item() for x in (*log, *layer.buffers())] == [*range(1, warm + 2), warm + 1]


def test_ctrl_c_leaves_whole_steps():
    weight, total = paddle.create_parameter([200_000], "float32"), paddle.zeros([200_000])

    @to_static
    def accumulate():
        total.add_(paddle.ones([]))  # written by native code
        weight.sum().backward()  # handed over by Python

    for _ in range(3):
        accumulate()
    before = signal.signal(signal.SIGALRM, lambda *_: signal.raise_signal(signal.SIGINT))
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        for attempt in range(40):
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, 0.001 + attempt * 3e-5)
                while True:
                    accumulate()
            assert len(np.unique([total.numpy(), weight.grad.numpy()])) == 1
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGALRM, before)
        signal.signal(signal.SIGINT, handler)


def growth(step, count):
    """Return the bytes that the second half of the steps adds, with no collector to help."""
    for _ in range(3):
        step()
    gc.disable()
    tracemalloc.start()
    try:
        used = []
        for _ in range(2):
            for _ in range(count // 2):
                step()
            used.append(tracemalloc.get_traced_memory()[0])
        return used[-1] - used[0]
    finally:
        tracemalloc.stop()
        gc.enable()


def test_the_first_step_does_not_copy_the_state_that_it_creates():
    weight = paddle.create_parameter([1000], "float32")
    adam, addresses = optimizer.Adam(parameters=[weight]), []

    def moment_address():
        return next(iter(adam._slots[weight].moments.values()))._data.ctypes.data

    @to_static
    def step():
        weight.sum().backward()
        adam.step()
        addresses.append(moment_address())

    step()
    assert addresses == [moment_address()]


def test_memory_is_flat_over_ten_thousand_steps():
    counter = Counter()
    assert growth(lambda: counter.step(paddle.to_tensor(1)), 10_000) < 10_000


def test_memory_is_flat_with_a_backward_pass_outside():
    layer, x = to_static(nn.Linear(8, 8)), paddle.ones([8])
    assert growth(lambda: layer(x).sum().backward(), 5000) < 10_000
