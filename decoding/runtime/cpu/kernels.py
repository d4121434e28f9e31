"""The matrix kernels. On a CPU the choice decides whether speculation pays at all."""

import ctypes
import os
import warnings

import torch
import torch.nn.functional as F
from torch import Tensor

from decoding.errors import DraftraceError
from decoding.runtime.cpu import compiler, pages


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
    """matrix.h's Matrix."""

    _fields_ = (
        ("panels", ctypes.c_void_p),
        ("scales", ctypes.c_void_p),
        ("bias", ctypes.c_void_p),
        ("outputs", ctypes.c_int),
        ("inputs", ctypes.c_int),
    )


class NativeLinear(Linear):
    """Our C kernel: the checkpoint's bf16 values, reordered into panels, with fp32 arithmetic."""

    name = "native"

    def __init__(self, weight: Tensor, bias: Tensor | None, dtype: torch.dtype) -> None:
        self.library = library = compiler.library()
        outputs, inputs = weight.shape
        weight = weight.to(torch.bfloat16).contiguous()
        self.bias = bias
        self.rows = outputs + -outputs % (2 * library.panel_rows())
        self.columns = inputs + -inputs % library.group_columns()
        self.panels = pages.zeros(self.rows * self.columns * 2)
        library.pack(address(weight), address(self.panels), outputs, inputs)
        self.matrix = Matrix(address(self.panels), None, address(bias), outputs, inputs)

    def __call__(self, x: Tensor) -> Tensor:
        x = x.contiguous()
        scratch, y = x.new_empty(len(x), self.columns), x.new_empty(len(x), self.matrix.outputs)
        self.library.linear(ctypes.byref(self.matrix), *map(address, (x, scratch, y)), len(x), torch.get_num_threads())
        return y


class Int8Linear(NativeLinear):
    """A native layer rounded to int8, with a scale for each row. Only drafts use it."""

    name = "native-int8"

    def __init__(self, exact: NativeLinear) -> None:
        self.library, self.bias, self.rows, self.columns = exact.library, exact.bias, exact.rows, exact.columns
        self.panels, self.scales = pages.zeros(self.rows * self.columns), torch.empty(self.rows)
        tensors = exact.panels, self.panels, self.scales
        self.library.quantise(*map(address, tensors), self.rows // self.library.panel_rows(), self.columns)
        sizes = exact.matrix.outputs, exact.matrix.inputs
        self.matrix = Matrix(*map(address, (self.panels, self.scales, self.bias)), *sizes)


def address(tensor: Tensor | None) -> ctypes.c_void_p:
    return ctypes.c_void_p(None if tensor is None else tensor.data_ptr())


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
        if stored not in _CANDIDATES[named[wanted]]:
            raise DraftraceError(f"The {wanted} kernel can't run {stored} weights.")
        if not _works(named[wanted]):
            cause = _native_fault() if named[wanted] is NativeLinear else "this build of torch lacks it."
            raise DraftraceError(f"The {wanted} kernel can't run on this machine: {cause}")
        return named[wanted]
    return next((kernel for kernel, held in _CANDIDATES.items() if stored in held and _works(kernel)), Linear)


def kernel_notes(stored: torch.dtype) -> list[str]:
    """What a reader of timings should know when the native kernel could hold these weights but can't run here."""
    if os.environ.get("DRAFTRACE_KERNEL") or stored not in _CANDIDATES[NativeLinear] or _works(NativeLinear):
        return []
    return [f"Passes run on a slower kernel and without int8 drafts, so speculation gains less: {_native_fault()}"]


def _native_fault() -> str:
    try:
        compiler.library()
    except compiler.BuildError as error:
        return str(error)
    return "the native kernel was built, but computes wrong results. Set CC to another C compiler."


def _works(kernel: type[Linear]) -> bool:
    generator = torch.Generator().manual_seed(0)
    weight, bias, x = (torch.randn(shape, generator=generator) for shape in [(70, 50), (70,), (16, 50)])
    weight = weight.bfloat16()
    try:
        linear = kernel(weight, bias, torch.float32)
        expected = F.linear(x, weight.float(), bias)
        return all(torch.allclose(linear(x[:rows]), expected[:rows], atol=1e-4) for rows in range(1, 17))
    except (RuntimeError, AttributeError):
        return False
