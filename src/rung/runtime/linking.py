"""Compiles a kernel and everything that it calls as one unit.

Numba optimises and generates code for each function together with all that it calls, so a leaf
five calls deep is compiled five times. Here inner functions are only translated, and the kernel's
module is optimised once. That halves the wait for the first fit, and lets LLVM drop the hundreds
of unused arguments that records of arrays turn into. It leans on Numba's internals, so
`compiled.py` imports it only on the versions where it is tested.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from typing import Any

import numba
from llvmlite import binding
from numba import types
from numba.core import codegen, compiler, cpu, registry
from numba.core.caching import FunctionCache
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin

# Each array in a record becomes about eight arguments, so a function with more than this many takes
# whole records, and does much work in a call. Inlining those only makes LLVM's passes slow.
_MOST_ARGUMENTS_TO_INLINE = 250


class _UnoptimisedLibrary(codegen.JITCodeLibrary):
    """It skips the passes that Numba runs on each function as it is added."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout


class _InnerLibrary(_UnoptimisedLibrary):
    """An inner function alone. What it calls is only listed, for the kernel to link."""

    def finalize(self) -> None:
        self._finalized = True

    def with_callees(self) -> list[Any]:
        """Each library comes after one that calls it, or the linker would drop it as unused."""
        return list(dict.fromkeys([self, *self._linking_libraries]))


class _KernelLibrary(_UnoptimisedLibrary):
    def _optimize_final_module(self) -> None:
        for function in self._final_module.functions:
            if function.linkage == binding.Linkage.linkonce_odr:
                # Not "internal": the JIT would let later code bind to that by name.
                function.linkage = binding.Linkage.private
                is_large = len(list(function.arguments)) > _MOST_ARGUMENTS_TO_INLINE
                if is_large and b"alwaysinline" not in b" ".join(function.attributes):
                    function.add_function_attribute("noinline")
        passes, builder = self._codegen._module_pass_manager()
        passes.run(self._final_module, builder)


class KernelCompiler(compiler.Compiler):
    """The `pipeline_class` of kernels that Python calls."""

    def define_pipelines(self) -> Any:
        state = self.state
        state.library = _KernelLibrary(state.targetctx.codegen(), state.func_id.func_qualname)
        state.library.enable_object_caching()
        return super().define_pipelines()


class _ForgivingCache(FunctionCache):
    """Compiles again when the cache is damaged, and goes on when it cannot be written."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except Exception:
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, result: Any) -> None:
        with suppress(OSError):
            super().save_overload(signature, result)


def kernel(function: Callable[..., Any], options: Mapping[str, Any]) -> Any:
    """`function` compiled for Python to call."""
    entry: dict[str, Any] = {
        "nogil": True,
        "no_cfunc_wrapper": True,
        "pipeline_class": KernelCompiler,
    }
    dispatcher: Any = numba.njit(**entry, **options)(function)
    if dispatcher is not function:  # NUMBA_DISABLE_JIT gives the function back.
        with suppress(RuntimeError):  # No folder is writable.
            dispatcher._cache = _ForgivingCache(function)
    return dispatcher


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
        context.add_linking_libs(result.library.with_callees())
        # No kernel raises, so there is no status to check.
        return context.call_internal_no_propagate(builder, result.fndesc, signature, arguments)[1]
