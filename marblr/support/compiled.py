"""The decorators that compile the package's kernels and keep them on disk.

Every use of numba's private or experimental interfaces is in this file.
"""

import hashlib
import re
import sys
import tempfile
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple, cast

import numba
import platformdirs
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.experimental import structref

# Enough freedom to vectorise sums, while infinities and NaNs keep their meaning.
_FAST_MATH = {"reassoc", "contract", "arcp", "nsz"}
_ROOT = Path(__file__).parents[2]


class _Part(JITCodeLibrary):  # type: ignore[misc]
    """Code that is only ever linked into a kernel, and is optimised and built there.

    numba would do both for each function, callees included, which doubles the wait.
    """

    codegen = SimpleNamespace(set_env=lambda _name, _environment: None)

    def _optimize_final_module(self) -> None: ...

    def _finalize_final_module(self) -> None:
        self._finalized = True


def _part_compiler(typing: Any, target: Any, _library: None, *rest: Any) -> Compiler:
    return Compiler(typing, target, _Part(target.codegen(), "part"), *rest)


_AS_PART = {
    "pipeline_class": _part_compiler,
    "no_cpython_wrapper": True,
    "_nrt": False,
    "cache": False,
}


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile `function` on first use. It releases the GIL, and divides by zero as NumPy does."""
    return _compile(function, forceinline=False, _nrt=True, nogil=True)


def lean_kernel[F: Callable[..., Any]](function: F) -> F:
    """A kernel that allocates nothing and counts no references."""
    return _compile(function, forceinline=False, _nrt=False, nogil=True)


def plain_or_compiled[F: Callable[..., Any]](function: F) -> F:
    """A function that is compiled into the kernels that call it, and is plain Python otherwise."""
    return cast(F, numba.extending.register_jitable(function))


def inner_kernel[F: Callable[..., Any]](function: F) -> F:
    """A small kernel that allocates nothing and is inlined into the loops that call it.

    Only kernels may call it. It counts no references, so it must never return an array.
    """
    return _compile(function, forceinline=True, **_AS_PART)


def spliced[F: Callable[..., Any]](function: F) -> F:
    """A part of one kernel, pasted into it before compiling. Unlike an `inner_kernel` it is not
    also compiled alone, which saves time where it would only repeat its callees."""
    return cast(F, numba.njit(inline="always")(function))


def subroutine[F: Callable[..., Any]](function: F) -> F:
    """As `inner_kernel`, for one that is too large to inline."""
    return _compile(function, forceinline=False, **_AS_PART)


class Held[T](NamedTuple):
    """Arrays that are converted for kernels once, and not at every call. Make it in a kernel."""

    value: T


if not numba.config.DISABLE_JIT:
    # Classes are cached by name, so these cannot be made inside a function.
    class HeldType(numba.types.StructRef): ...  # type: ignore[misc]

    class Held[T](structref.StructRefProxy): ...  # type: ignore[misc, no-redef]

    structref.define_proxy(Held, structref.register(HeldType), ["value"])


def on_first_compilation(action: Callable[[], None]) -> AbstractContextManager[object]:
    """Within this context, call `action` when a kernel is first compiled and not read from disk."""

    class Listener(numba.core.event.Listener):  # type: ignore[misc]
        on_start = staticmethod(lambda _event: once())
        on_end = staticmethod(lambda _event: None)

    once = cache(action)
    context: AbstractContextManager[object]
    context = numba.core.event.install_listener("numba:compile", Listener())
    return context


def _compile[F: Callable[..., Any]](function: F, **options: object) -> F:
    # numba notices edits to a kernel's own file only, yet freezes the kernels and constants that
    # it imports. So all that it imports goes into the name of its cache folder.
    configured = numba.config.CACHE_DIR
    root = Path(configured or platformdirs.user_cache_dir("marblr"))
    numba.config.CACHE_DIR = str(root / _digest_with_imports(function.__module__))
    try:
        options = {"cache": _is_writable(root), "no_cfunc_wrapper": True} | options
        compiled = numba.njit(error_model="numpy", fastmath=_FAST_MATH, **options)(function)
    finally:
        numba.config.CACHE_DIR = configured
    if not numba.config.DISABLE_JIT:
        # Otherwise a kernel is compiled once more for each constant that another passes it.
        resolve, plain = compiled.get_call_template, numba.types.unliteral
        compiled.get_call_template = lambda kinds, named: resolve(tuple(map(plain, kinds)), named)
    return cast(F, compiled)


@cache
def _is_writable(folder: Path) -> bool:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        notice = f"marblr: cannot write to {folder}, so every run compiles; set NUMBA_CACHE_DIR"
        print(notice, file=sys.stderr)
        return False
    return True


@cache
def _digest_with_imports(module: str) -> str:
    """Of a module's source, and of all the source in this package that it imports."""
    path = _ROOT.joinpath(*module.split(".")).with_suffix(".py")
    source = path.read_text("utf-8") if path.is_file() else ""
    digest = hashlib.sha256(source.encode())
    for origin, names in re.findall(r"^from (marblr\S*) import (\([^)]*|.*)", source, re.M):
        digest.update(_digest_with_imports(origin).encode())
        for name in re.findall(r"\b[a-z_0-9]+", names):  # any of these may be a module
            digest.update(_digest_with_imports(f"{origin}.{name}").encode())
    return digest.hexdigest()[:16]
