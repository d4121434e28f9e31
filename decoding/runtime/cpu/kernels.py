"""The matrix kernels. On a CPU the choice decides whether speculation pays at all."""

import contextlib
import ctypes
import mmap
import os
import warnings

import torch
import torch.nn.functional as F
from torch import Tensor

from decoding.errors import DraftraceError
from decoding.runtime.cpu import compiler


class Linear:
    """Stock torch. Portable and differentiable, and on a GPU the fastest there is."""

    name = "torch"

    def __init__(self, weight: Tensor, bias: Tensor | None, dtype: torch.dtype) -> None:
        self.weight = weight.to(dtype)
        self.bias = bias

    def __call__(self, x: Tensor) -> Tensor:
        return F.linear(x, self.weight, self.bias)


class PackedLinear(Linear):
    """Torch's x86 kernel with fp16 storage and fp32 arithmetic. It needs no compiler."""

    name = "packed-fp16"

    def __init__(self, weight: Tensor, bias: Tensor | None, dtype: torch.dtype) -> None:
        with warnings.catch_warnings(action="ignore"):  # torch has deprecated this corner
            self.packed = torch.ops.quantized.linear_prepack_fp16(weight.float(), bias)

    def __call__(self, x: Tensor) -> Tensor:
        y: Tensor = torch.ops.quantized.linear_dynamic_fp16(x.contiguous(), self.packed)
        return y


class Matrix(ctypes.Structure):
    """native.c's Matrix."""

    _fields_ = (
        ("panels", ctypes.c_void_p),
        ("bias", ctypes.c_void_p),
        ("outputs", ctypes.c_int),
        ("inputs", ctypes.c_int),
    )


class NativeLinear(Linear):
    """Our C kernel: the checkpoint's bf16 values, reordered into panels, with fp32 arithmetic."""

    name = "native"

    def __init__(self, weight: Tensor, bias: Tensor | None, dtype: torch.dtype) -> None:
        library = compiler.library()
        if library is None:
            raise RuntimeError("it needs a C compiler with OpenMP")
        outputs, inputs = weight.shape
        weight = weight.to(torch.bfloat16).contiguous()
        self.library, self.bias = library, bias
        self.panels = _huge_pages((outputs + -outputs % library.block_rows()) * inputs * 2)
        library.pack(address(weight), address(self.panels), outputs, inputs)
        self.matrix = Matrix(address(self.panels), address(bias), outputs, inputs)

    def __call__(self, x: Tensor) -> Tensor:
        x = x.contiguous()
        y = x.new_empty(len(x), self.matrix.outputs)
        self.library.linear(ctypes.byref(self.matrix), address(x), address(y), len(x), torch.get_num_threads())
        return y


def address(tensor: Tensor | None) -> ctypes.c_void_p:
    return ctypes.c_void_p(None if tensor is None else tensor.data_ptr())


def _huge_pages(size: int) -> Tensor:
    """Memory on 2 MB pages where the system has them: a pass then streams without TLB misses."""
    memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    with contextlib.suppress(AttributeError, OSError):
        memory.madvise(mmap.MADV_HUGEPAGE)
    return torch.frombuffer(memory, dtype=torch.uint8)


# Fastest first, each with the checkpoint dtypes that it holds without changing the model.
_CANDIDATES: dict[type[Linear], set[torch.dtype]] = {
    NativeLinear: {torch.bfloat16},
    PackedLinear: {torch.bfloat16, torch.float16},
    Linear: {torch.bfloat16, torch.float16, torch.float32},
}


def choose_kernel(stored: torch.dtype) -> type[Linear]:
    """The fastest CPU kernel for weights of this dtype that works here. `DRAFTRACE_KERNEL` overrides."""
    named = {kernel.name: kernel for kernel in _CANDIDATES}
    if wanted := os.environ.get("DRAFTRACE_KERNEL"):
        if wanted not in named:
            raise DraftraceError(f"DRAFTRACE_KERNEL is {wanted!r}; choose from {', '.join(named)}.")
        if stored not in _CANDIDATES[named[wanted]] or not _works(named[wanted]):
            raise DraftraceError(f"The {wanted} kernel can't run {stored} weights on this machine.")
        return named[wanted]
    return next((kernel for kernel, held in _CANDIDATES.items() if stored in held and _works(kernel)), Linear)


def _works(kernel: type[Linear]) -> bool:
    generator = torch.Generator().manual_seed(0)
    weight, bias, x = (torch.randn(shape, generator=generator) for shape in [(70, 50), (70,), (7, 50)])
    weight = weight.bfloat16()
    try:
        linear = kernel(weight, bias, torch.float32)
        expected = F.linear(x, weight.float(), bias)
        return all(torch.allclose(linear(x[:rows]), expected[:rows], atol=1e-4) for rows in range(1, 8))
    except (RuntimeError, AttributeError):
        return False
