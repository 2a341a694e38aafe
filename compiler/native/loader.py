"""Turn LLVM IR text into machine code in this process, through a memory and a disk cache."""

import functools
import itertools
from dataclasses import dataclass

import llvmlite.binding as llvm

from twinstep.compiler.native.function import KERNEL_NAME
from twinstep.compiler.native.target import Target, can_run, host, this_processor

_CODEGEN_LEVEL = 2
_KERNELS_KEPT = 2048
_library_numbers = itertools.count()


@dataclass(frozen=True, eq=False)
class Kernel:
    """A loaded function. Its code stays at `address` for as long as this object lives."""

    address: int
    library: object


@functools.cache
def _machine(target: Target) -> llvm.TargetMachine:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(target.triple).create_target_machine(
        target.cpu, target.features, opt=_CODEGEN_LEVEL, reloc="pic", codemodel="small"
    )


@functools.cache
def _linker() -> llvm.LLJIT:
    linker = llvm.create_lljit_compiler(_machine(this_processor()), use_jit_link=True)
    return linker


def _parse(text: str, target: Target) -> llvm.ModuleRef:
    # A context of its own, so that the module's types and constants are freed with it.
    module = llvm.parse_assembly(text, llvm.create_context())
    module.triple = target.triple
    module.data_layout = str(_machine(target).target_data)
    module.verify()
    return module


def compile_object(text: str, target: Target) -> bytes:
    """Object code for any target, whether or not this processor can run it."""
    return bytes(_machine(target).emit_object(_parse(text, target)))


def assembly(text: str, target: Target | None = None) -> str:
    """The machine code as a listing, for reading."""
    target = target or host()
    return str(_machine(target).emit_assembly(_parse(text, target)))


@functools.lru_cache(maxsize=_KERNELS_KEPT)
def load(text: str, target: Target | None = None, name: str = KERNEL_NAME) -> Kernel:
    """The function `name` of a module. Equal texts compile once."""
    target = target or host()
    if not can_run(target):
        raise ValueError(f"this processor cannot run code for {target.cpu} ({target.triple})")
    code = compile_object(text, target)
    builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
    library = builder.export_symbol(name).link(_linker(), f"library{next(_library_numbers)}")
    return Kernel(library[name], library)
