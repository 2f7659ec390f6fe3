import importlib
import pkgutil
import subprocess
import sys

import numba
import numpy as np
import pytest
from numba.core.dispatcher import Dispatcher
from numba.core.errors import NumbaError

from edgeverify.kernels.jit import kernel

KERNEL_PACKAGES = ("acoustic", "enrollment", "features", "gmm", "kernels", "verification")


def test_allocation_in_kernel_is_compile_error():
    def allocate_array(out):
        out[0] = len(np.empty(3))

    out = np.zeros(2)
    numba.njit(allocate_array)(out)
    assert out[0] == 3
    with pytest.raises((NumbaError, RuntimeError)):
        kernel(allocate_array)(out)


def test_all_compiled_functions_disable_allocation_and_release_gil():
    packages = [importlib.import_module(f"edgeverify.{name}") for name in KERNEL_PACKAGES]
    modules = [
        importlib.import_module(module.name)
        for package in packages
        for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}.")
    ]
    dispatchers = {value for module in modules for value in vars(module).values() if isinstance(value, Dispatcher)}
    assert len(dispatchers) > 20
    options = {(dispatcher.targetoptions["_nrt"], dispatcher.targetoptions["nogil"]) for dispatcher in dispatchers}
    assert options == {(False, True)}


def test_cache_is_invalidated_by_constant_in_another_module(tmp_path):
    (tmp_path / "caller.py").write_text(
        "import limits\nfrom edgeverify.kernels.jit import kernel\n"
        "@kernel\ndef get_limit():\n    return limits.LIMIT\n"
        "print(get_limit(), len(get_limit.stats.cache_hits))"
    )

    def run_caller(limit):
        (tmp_path / "limits.py").write_text(f"LIMIT = {limit}")
        return subprocess.check_output([sys.executable, "-B", tmp_path / "caller.py"], text=True).split()

    assert [run_caller(1), run_caller(1), run_caller(2)] == [["1", "0"], ["1", "1"], ["2", "0"]]
