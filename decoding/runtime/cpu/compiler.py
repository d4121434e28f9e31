"""Builds native.c for this processor, once, where there is a C compiler."""

import ctypes
import functools
import hashlib
import os
import shlex
import subprocess
from pathlib import Path

from decoding.errors import DraftraceError
from decoding.files import home, replacing

_SOURCE = Path(__file__).with_name("native.c")
_FLAGS = ["-O3", "-march=native", "-fopenmp", "-ffp-contract=fast", "-fno-math-errno", "-fno-trapping-math"]


@functools.cache
def library() -> ctypes.CDLL | None:
    """The compiled kernel, or None where it can't be built or loaded."""
    compiler = [*shlex.split(os.environ.get("CC") or "cc"), *_FLAGS]
    try:
        # The predefined macros name the compiler and the instruction set, so machines that
        # share a home folder never load each other's build.
        macros = _run([*compiler, "-dM", "-E", "-x", "c", os.devnull])
        digest = hashlib.sha256(_SOURCE.read_bytes() + macros + repr(_FLAGS).encode()).hexdigest()
        path = home() / "kernels" / f"native-{digest[:16]}.so"
        if not path.exists():
            with replacing(path) as scratch:
                _run([*compiler, "-shared", "-fPIC", str(_SOURCE), "-o", str(scratch), "-lm"])
        return ctypes.CDLL(str(path))
    except (OSError, subprocess.SubprocessError, DraftraceError):
        return None


def _run(command: list[str]) -> bytes:
    return subprocess.run(command, check=True, capture_output=True, timeout=120).stdout
