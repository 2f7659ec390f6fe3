"""Decorators for numba kernels, with a fault-tolerant disk cache.

This module uses private numba APIs, so pyproject.toml caps numba at the tested minor version.
"""

import contextlib
import hashlib
import inspect
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core.caching import FunctionCache
from numba.core.dispatcher import Dispatcher
from numba.core.registry import CPUDispatcher

from edgeverify.kernels.pipeline import CalleeCompiler, EntryPointCompiler

Function = TypeVar("Function", bound=Callable[..., Any])

# The LLVM fast-math flags that enable vectorization. `nnan` and `ninf` are omitted to preserve NaN and infinity.
_FAST_MATH = {"reassoc", "contract", "arcp", "nsz"}
_OPTIONS = {
    "nopython": True,
    "fastmath": _FAST_MATH,
    "error_model": "numpy",
    "_nrt": False,
    "no_cfunc_wrapper": True,
    "nogil": True,
}


def _iterate_dependencies(function: Callable[..., Any]) -> Iterator[object]:
    """Yield the source modification time and the global constants of `function` and, recursively, of its callees."""
    yield Path(inspect.getfile(function)).stat().st_mtime
    names = function.__code__.co_names
    values = [function.__globals__.get(name) for name in names]
    values += [vars(module).get(name) for module in values if inspect.ismodule(module) for name in names]
    for value in values:
        if isinstance(value, Dispatcher):
            yield from _iterate_dependencies(value.py_func)
        elif isinstance(value, np.ndarray):
            yield value.tobytes()
        elif isinstance(value, int | float | tuple | np.generic):
            yield value


class _FaultTolerantCache(FunctionCache):  # type: ignore[misc]
    """A numba cache that treats a corrupt or unwritable file as a cache miss."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            # The public method first imports the compiler and SciPy, which takes 0.4 s and 45 MB.
            return self._load_overload(signature, context)
        except Exception:
            with contextlib.suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with contextlib.suppress(Exception):
            super().save_overload(signature, compiled)

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        # numba tracks only the kernel's source file, but this package's modules generate code for every kernel.
        modification_times = [path.stat().st_mtime for path in sorted(Path(__file__).parent.glob("*.py"))]
        dependencies = repr([*modification_times, *_iterate_dependencies(self._py_func)])
        return super()._index_key(signature, codegen), hashlib.sha256(dependencies.encode()).digest()


class _CalleeDispatcher(CPUDispatcher):  # type: ignore[misc]
    """Compiles `function` to LLVM IR, which each calling kernel optimizes together with its own."""

    def __init__(self, function: Callable[..., Any], is_inlined: bool) -> None:
        options = _OPTIONS | {"no_cpython_wrapper": True, "forceinline": is_inlined}
        super().__init__(function, targetoptions=options, pipeline_class=CalleeCompiler)

    def get_call_template(self, argument_types: Any, keyword_types: Any) -> Any:
        # By default, numba compiles one specialization for each literal argument value.
        return super().get_call_template(tuple(map(numba.types.unliteral, argument_types)), keyword_types)


class _EntryPointDispatcher(CPUDispatcher):  # type: ignore[misc]
    """Compiles `function` to machine code when Python calls it. Other kernels call `callee` instead."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function, targetoptions=dict(_OPTIONS), pipeline_class=EntryPointCompiler)
        self.callee = _CalleeDispatcher(function, is_inlined=False)
        with contextlib.suppress(RuntimeError):  # raised if no cache directory is writable
            self._cache = _FaultTolerantCache(function)

    @property
    def _numba_type_(self) -> Any:
        return self.callee._numba_type_


def kernel(function: Function) -> Function:
    """Compile and cache `function`. It releases the GIL, and any heap allocation in it is a compile error."""
    return cast(Function, _EntryPointDispatcher(function))


def inline_kernel(function: Function) -> Function:
    """Compile `function` for inlining into other kernels. It has no Python wrapper, so Python must not call it."""
    return cast(Function, _CalleeDispatcher(function, is_inlined=True))
