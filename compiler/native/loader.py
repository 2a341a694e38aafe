"""Turn LLVM IR text into machine code in this process, through a memory and a disk cache."""

import functools
import hashlib
import itertools
import os
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import llvmlite
import llvmlite.binding as llvm

from twinstep.compiler.native import disk_cache
from twinstep.compiler.native.function import KERNEL_NAME
from twinstep.compiler.native.target import Target, can_run, host, this_processor

_MACHINE_OPTIONS = {"opt": 2, "reloc": "pic", "codemodel": "small"}
_SCHEDULER = "-enable-misched"
_KERNELS_KEPT = 2048
# A linker frees an unloaded library's bookkeeping only when it goes itself, so each serves a few.
_LIBRARIES_PER_LINKER = 256
_library_numbers = itertools.count()

# A child forked while another thread is inside LLVM would find LLVM's lock held for ever.
_loading = threading.RLock()
os.register_at_fork(
    before=_loading.acquire, after_in_parent=_loading.release, after_in_child=_loading.release
)


@dataclass(frozen=True, eq=False)
class Kernel:
    """A loaded function. Its code stays at `address` for as long as this object lives."""

    address: int


@functools.cache
def _machine(target: Target) -> llvm.TargetMachine:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(target.triple).create_target_machine(
        target.cpu, target.features, **_MACHINE_OPTIONS
    )


@functools.lru_cache(maxsize=1)
def _linker(generation: int) -> llvm.LLJIT:
    return llvm.create_lljit_compiler(_machine(this_processor()), use_jit_link=True)


def _parse(text: str, target: Target) -> llvm.ModuleRef:
    # A context of its own, so that the module's types and constants are freed with it.
    module = llvm.parse_assembly(text, llvm.create_context())
    module.triple = target.triple
    module.data_layout = str(_machine(target).target_data)
    module.verify()
    return module


@contextmanager
def _in_written_order() -> Iterator[None]:
    """Turn off LLVM's instruction scheduler, and restore it for the process's other users of LLVM.

    Kernels interleave the steps of several vectors to hide their latency. To spare registers, the
    scheduler would put them one after another, which halves the speed of `exp` and `erf`.
    """
    with _loading:
        llvm.set_option("twinstep", f"{_SCHEDULER}=false")
        try:
            yield
        finally:
            llvm.set_option("twinstep", f"{_SCHEDULER}=true")


def compile_object(text: str, target: Target) -> bytes:
    """Object code for any target, whether or not this processor can run it."""
    with _in_written_order():
        return bytes(_machine(target).emit_object(_parse(text, target)))


def assembly(text: str, target: Target | None = None) -> str:
    """The machine code as a listing, for reading."""
    target = target or host()
    with _in_written_order():
        return str(_machine(target).emit_assembly(_parse(text, target)))


@functools.lru_cache(maxsize=_KERNELS_KEPT)
def load(text: str, target: Target | None = None) -> Kernel:
    """The function of a module that `Function.text` wrote. Equal texts compile once."""
    target = target or host()
    if not can_run(target):
        raise ValueError(f"this processor cannot run code for {target.cpu} ({target.triple})")
    identity = f"{llvmlite.__version__} {_MACHINE_OPTIONS} {_SCHEDULER} {target}\n{text}"
    key = hashlib.sha256(identity.encode()).hexdigest()
    with _loading:
        code = disk_cache.read(key)
        if code is None:
            code = compile_object(text, target)
            disk_cache.write(key, code)
        builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
        builder.export_symbol(KERNEL_NAME)
        number = next(_library_numbers)
        linker = _linker(number // _LIBRARIES_PER_LINKER)
        library = builder.link(linker, f"library{number}")
    kernel = Kernel(library[KERNEL_NAME])
    weakref.finalize(kernel, _unload, library, linker).atexit = False
    return kernel


def _unload(library: llvm.orcjit.ResourceTracker, linker: llvm.LLJIT) -> None:
    """Free a kernel's code. Holding the linker until now keeps it from being freed first."""
    library.close()
