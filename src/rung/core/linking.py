"""Compiles a kernel and everything that it calls as one unit.

Numba optimises and generates code for each function together with all that it calls, so a leaf
five calls deep is compiled five times. Here inner functions are only translated, and the kernel's
module is optimised once. That halves the wait for the first fit, and lets LLVM drop the hundreds
of unused arguments that records of arrays turn into. It leans on Numba's internals, which is why
pyproject.toml bounds Numba's version.
"""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

from llvmlite import binding
from numba import types
from numba.core import codegen, compiler, cpu, registry
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin


class _InnerLibrary(codegen.JITCodeLibrary):
    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _KernelLibrary(codegen.JITCodeLibrary):
    def _optimize_final_module(self) -> None:
        for function in self._final_module.functions:
            if function.linkage == binding.Linkage.linkonce_odr:
                # Not "internal": the JIT would let later code bind to that by name.
                function.linkage = binding.Linkage.private
        passes, builder = self._codegen._module_pass_manager()
        passes.run(self._final_module, builder)


class KernelCompiler(compiler.Compiler):
    """The `pipeline_class` of kernels that Python calls."""

    def define_pipelines(self) -> Any:
        state = self.state
        state.library = _KernelLibrary(state.targetctx.codegen(), state.func_id.func_qualname)
        state.library.enable_object_caching()
        return super().define_pipelines()


def make_callable_from_kernels(function: Callable[..., Any], options: Mapping[str, Any]) -> None:
    """Teaches Numba to call `function`, with positional arguments."""

    @cache
    def translate(arguments: tuple[Any, ...]) -> Any:
        target = registry.cpu_target
        flags: Any = compiler.Flags()
        cpu.CPUTargetOptions.parse_as_flags(flags, {"nopython": True, **options})
        flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
        typing, context = target.typing_context, target.target_context
        library = _InnerLibrary(context.codegen(), function.__name__)
        return compiler.compile_extra(
            typing, context, function, arguments, None, flags, {}, library
        )

    class Template(AbstractTemplate):
        key = function

        def generic(self, arguments: tuple[Any, ...], keywords: Any) -> Any:
            return translate(tuple(map(types.unliteral, arguments))).signature

    infer_global(function, types.Function(Template))

    @lower_builtin(function, types.VarArg(types.Any))
    def call(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        result = translate(tuple(signature.args))
        context.add_linking_libs([result.library])
        # No kernel raises, so there is no status to check.
        return context.call_internal_no_propagate(builder, result.fndesc, signature, arguments)[1]
