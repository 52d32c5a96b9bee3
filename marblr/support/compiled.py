"""The decorators that compile the package's kernels and keep them on disk."""

import hashlib
import inspect
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache
from pathlib import Path
from typing import Any, cast

import numba
import platformdirs

# Enough freedom to vectorise sums, while infinities and NaNs keep their meaning.
_FAST_MATH = {"reassoc", "contract", "arcp", "nsz"}


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile `function` on first use. It releases the GIL, and divides by zero as NumPy does."""
    return _compile(function, forceinline=False, _nrt=True)


def inner_kernel[F: Callable[..., Any]](function: F) -> F:
    """A small kernel that allocates nothing and is inlined into the loops that call it.

    Only kernels may call it. It counts no references, so it must never return an array.
    """
    return _compile(function, forceinline=True, _nrt=False, no_cpython_wrapper=True)


def spliced[F: Callable[..., Any]](function: F) -> F:
    """A part of one kernel, pasted into it before compiling. Unlike an `inner_kernel` it is not
    also compiled alone, which saves time where it would only repeat its callees."""
    return cast(F, numba.njit(inline="always")(function))


def subroutine[F: Callable[..., Any]](function: F) -> F:
    """As `inner_kernel`, for one that is too large to inline."""
    return _compile(function, forceinline=False, _nrt=False, no_cpython_wrapper=True)


def on_first_compilation(action: Callable[[], None]) -> AbstractContextManager[object]:
    """Within this context, call `action` when a kernel is first compiled and not read from disk."""

    class Listener(numba.core.event.Listener):  # type: ignore[misc]
        on_start = staticmethod(lambda _event: once())
        on_end = staticmethod(lambda _event: None)

    once = cache(action)
    context: AbstractContextManager[object]
    context = numba.core.event.install_listener("numba:compile", Listener())
    return context


def _compile[F: Callable[..., Any]](function: F, **options: bool) -> F:
    # numba notices edits to a kernel's own file only, so the files of the kernels that it
    # imports go into the name of its cache folder.
    configured = numba.config.CACHE_DIR
    root = Path(configured or platformdirs.user_cache_dir("marblr"))
    numba.config.CACHE_DIR = str(root / _digest_of_imports(function.__module__))
    try:
        compiler = numba.njit(
            cache=True,
            nogil=True,
            error_model="numpy",
            fastmath=_FAST_MATH,
            no_cfunc_wrapper=True,
            **options,
        )
        return cast(F, compiler(function))
    finally:
        numba.config.CACHE_DIR = configured


@cache
def _digest_of_imports(module: str) -> str:
    imported = {
        value.py_func.__module__
        for value in vars(sys.modules[module]).values()
        if numba.extending.is_jitted(value)
    }
    digest = hashlib.sha256()
    for name in sorted(imported - {module}):
        digest.update(Path(inspect.getfile(sys.modules[name])).read_bytes())
        digest.update(_digest_of_imports(name).encode())
    return digest.hexdigest()[:16]
