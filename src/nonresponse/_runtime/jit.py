"""Compile numba kernels once per install, and notify the user when that happens."""

import inspect
import pkgutil
import sys
import zlib
from collections.abc import Callable
from functools import cache
from typing import Any, cast

import numba
from numba.core import event, types
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher
from numba.extending import is_jitted

from nonresponse._runtime.jit_cache import VerifiedFunctionCache

# Sums may be reordered, so that they vectorise. Infinities and NaNs keep their meaning.
_JIT_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract", "nsz"}}


def make_array_type(dtype: str, dimensions: int = 1, *, written: bool = False) -> Any:
    """Return the numba type of a C-contiguous array argument, which is read-only unless `written` is true."""
    return types.Array(getattr(types, dtype), dimensions, "C", readonly=not written)


class Kernel(CPUDispatcher):
    """A function with one signature, whose machine code is loaded or compiled when it is first needed."""

    def __init__(self, function: Callable[..., Any], signature: tuple[Any, ...]) -> None:
        super().__init__(function, targetoptions={"nopython": True, **_JIT_OPTIONS})
        self._signature = signature
        # The cache stamps the source file now, since it could be replaced before the first call.
        try:
            self._cache = VerifiedFunctionCache(function)
        except RuntimeError:
            # numba has no writable cache directory.
            _print_once("Set NUMBA_CACHE_DIR to a writable directory, or every run will compile again.")

    def load(self) -> None:
        """Load the machine code from the cache, or compile it. Further calls do nothing."""
        with global_compiler_lock:
            # `is_compiling` is true in a recursive kernel's call to itself.
            if not self._can_compile or self.is_compiling:
                return
            with event.install_listener("numba:compile", _CompilationListener()):
                self.compile(self._signature)
            self.disable_compile()

    def get_call_template(self, args: Any, kws: Any) -> Any:
        """Type a call from another kernel, which numba is compiling."""
        self.load()
        return super().get_call_template(args, kws)

    def _compile_for_args(self, *_: Any) -> Any:
        """Return what numba should call in place of a version that is specialized for a Python call's arguments."""
        self.load()
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        # numba pickles a function by value, which would compile it again on every worker.
        return pkgutil.resolve_name, (f"{self.__module__}:{self.__name__}",)


def jit_kernel[F: Callable[..., Any]](*argument_types: Any) -> Callable[[F], F]:
    """Return a decorator that makes a `Kernel` for exactly `argument_types`, so that no call compiles it again."""
    signature = tuple(getattr(types, item) if isinstance(item, str) else item for item in argument_types)

    def make_kernel(function: F) -> F:
        if numba.config.DISABLE_JIT:
            return function
        # numba's cache detects changes only in the file that defines the function, but its key includes this name.
        function.__qualname__ += _compute_dependency_checksum(function.__module__)
        return cast(F, Kernel(function, signature))

    return make_kernel


def jit_inline[F: Callable[..., Any]](function: F) -> F:
    """Compile `function` for inlining into kernels."""
    return cast(F, numba.njit(forceinline=True, **_JIT_OPTIONS)(function))


@cache
def _compute_dependency_checksum(module: str) -> str:
    """Return a checksum of the other modules whose compiled functions `module` imports, directly or not."""
    compiled_functions = (value for value in vars(sys.modules[module]).values() if is_jitted(value))
    dependencies = sorted({function.__module__ for function in compiled_functions} - {module})
    sources = [inspect.getsource(sys.modules[name]) + _compute_dependency_checksum(name) for name in dependencies]
    return f"_{zlib.crc32(''.join(sources).encode()):x}" if sources else ""


@cache
def _print_once(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


class _CompilationListener(event.Listener):
    def on_start(self, _: Any) -> None:
        _print_once("Compiling for this machine. This happens once per install and takes under a minute.")

    def on_end(self, _: Any) -> None:
        pass
