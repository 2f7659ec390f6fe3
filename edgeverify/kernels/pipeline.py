"""numba compiler pipelines that optimize each kernel once, which halves the compile time.

By default, numba optimizes every function three times and generates its machine code, and then repeats both in each
caller. This module uses private numba APIs.
"""

from typing import Any

from numba.core import typed_passes, untyped_passes
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import CompilerBase, DefaultPassBuilder

# These implement closures, `with` blocks, array expressions and inlining in numba's IR, which no kernel uses.
_UNUSED_PASSES = (
    untyped_passes.WithLifting,
    untyped_passes.InlineClosureLikes,
    untyped_passes.MakeFunctionToJitFunction,
    untyped_passes.InlineInlinables,
    untyped_passes.FindLiterallyCalls,
    untyped_passes.LiteralUnroll,
    typed_passes.InlineOverloads,
    typed_passes.NopythonRewrites,
)


class _EntryPointLibrary(JITCodeLibrary):  # type: ignore[misc]
    """Runs LLVM's optimizer once, after linking. numba's earlier runs prune reference counts, which kernels lack."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass_manager, pass_builder = self._codegen._module_pass_manager()
        pass_manager.run(self._final_module, pass_builder)


class _CalleeLibrary(_EntryPointLibrary):
    """Keeps unoptimized IR for its callers to link, and generates no machine code."""

    def _optimize_final_module(self) -> None:
        self._shared_module = self._final_module.clone()
        for function in self._final_module.functions:
            if not function.is_declaration:
                if function.linkage.name == "external":
                    self._shared_module.get_function(function.name).linkage = "linkonce_odr"
                function.linkage = "available_externally"


class EntryPointCompiler(CompilerBase):  # type: ignore[misc]
    """Compiles a kernel that Python calls."""

    library_class = _EntryPointLibrary

    def define_pipelines(self) -> list[Any]:
        self.state.library = self.library_class(self.state.targetctx.codegen(), self.state.func_id.func_qualname)
        self.state.library.enable_object_caching()
        pipeline = DefaultPassBuilder.define_nopython_pipeline(self.state)
        pipeline.passes = [entry for entry in pipeline.passes if entry[0] not in _UNUSED_PASSES]
        return [pipeline]


class CalleeCompiler(EntryPointCompiler):
    """Compiles a kernel that other kernels call."""

    library_class = _CalleeLibrary
