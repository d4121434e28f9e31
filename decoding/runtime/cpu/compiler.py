"""Builds native.c for this processor, once, where there is a C compiler."""

import ctypes
import functools
import hashlib
import os
import shlex
import subprocess
from pathlib import Path

from decoding.errors import DraftraceError, first_line
from decoding.files import home, replacing

_SOURCE = Path(__file__).with_name("native.c")
_FLAGS = ["-O3", "-fopenmp", "-ffp-contract=fast", "-fno-math-errno", "-fno-trapping-math", "-fno-strict-aliasing"]
_OPENMP_PROGRAM = b"#include <omp.h>\nint main(void) { return omp_get_num_threads(); }\n"


class BuildError(RuntimeError):
    """There is no kernel. The message gives the cause and the cure."""


def library() -> ctypes.CDLL:
    """The kernel, as `CC` builds it: for this processor, unless `CC` has a `-march` of its own."""
    built = _build(os.environ.get("CC", "").strip() or "cc")
    if isinstance(built, str):
        raise BuildError(built)
    return built


@functools.cache
def _build(command: str) -> ctypes.CDLL | str:
    """The loaded kernel, or why there is none."""
    try:
        compiler = shlex.split(command)
        if not any(flag.startswith(("-march=", "-mcpu=")) for flag in compiler):
            compiler.append("-march=native")
        return _load(compiler)
    except FileNotFoundError:
        return f"there is no C compiler ({command} wasn't found). Install gcc, or set CC to a compiler with OpenMP."
    except subprocess.CalledProcessError as error:
        return _diagnose(compiler, error)
    except (OSError, ValueError, subprocess.TimeoutExpired, DraftraceError) as error:
        return (
            f"it couldn't be built or loaded ({first_line(error)}). "
            "Check CC, and that DRAFTRACE_HOME is a folder where programs can be written and run."
        )


def _load(compiler: list[str]) -> ctypes.CDLL:
    # The predefined macros name the compiler and the instruction set, so machines that
    # share a home folder never load each other's build.
    macros = _run([*compiler, *_FLAGS, "-dM", "-E", "-x", "c", os.devnull])
    sources = b"".join(path.read_bytes() for path in sorted(_SOURCE.parent.glob("*.[ch]")))
    digest = hashlib.sha256(sources + macros + repr(compiler + _FLAGS).encode()).hexdigest()
    path = home() / "kernels" / f"native-{digest[:16]}.so"
    if not path.exists():
        with replacing(path) as scratch:
            _run([*compiler, *_FLAGS, "-shared", "-fPIC", str(_SOURCE), "-o", str(scratch), "-lm"])
    return ctypes.CDLL(str(path))


def _diagnose(compiler: list[str], error: subprocess.CalledProcessError) -> str:
    def builds(program: bytes, *flags: str) -> bool:
        command = [*compiler, *flags, "-x", "c", "-", "-o", os.devnull]
        return subprocess.run(command, input=program, capture_output=True, check=False).returncode == 0

    if builds(b"int main(void) { return 0; }\n") and not builds(_OPENMP_PROGRAM, "-fopenmp"):
        return f"{compiler[0]} has no OpenMP. Install it (libomp for clang), or set CC to a compiler with it, like gcc."
    lines = error.stderr.decode(errors="replace").splitlines() or [f"exit status {error.returncode}"]
    cause = next((line for line in lines if "error" in line), lines[0])
    return f"{compiler[0]} couldn't build it ({cause}). Set CC to gcc 9 or later, or to clang with OpenMP."


def _run(command: list[str]) -> bytes:
    return subprocess.run(command, check=True, capture_output=True, timeout=300).stdout
