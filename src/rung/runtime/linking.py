"""Compiles a kernel and everything that it calls as one unit.

Numba optimises and generates code for each function together with all that it calls, so a leaf
five calls deep is compiled five times. Here inner functions are only translated, and the kernel's
module is optimised once. That halves the wait for the first fit, and lets LLVM drop the hundreds
of unused arguments that records of arrays turn into. It leans on Numba's internals, so
`compiled.py` imports it only on the versions where it is tested.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from copy import copy
from functools import cache
from itertools import takewhile
from typing import Any

import numba
from llvmlite import binding
from numba import types
from numba.core import caching, codegen, compiler, config, cpu, registry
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


class _LastResort(caching.InTreeCacheLocator):
    """Numba takes the first folder that it can write. If there is none, it takes this one."""

    def ensure_cache_path(self) -> None:
        pass


_LOCATORS = (
    caching.UserProvidedCacheLocator,
    caching.InTreeCacheLocator,
    caching.UserWideCacheLocator,
)


class _Locating(caching.CompileResultCacheImpl):
    _locator_classes = [*_LOCATORS, _LastResort]


class _ForgivingCache(caching.FunctionCache):
    """Compiles again when the cache is damaged, and goes on when it cannot be written.

    It also reads the folders that were passed over for being read-only, as in a container.
    """

    _impl_class: Any = _Locating

    def load_overload(self, signature: Any, context: Any) -> Any:
        locators = _LOCATORS if config.CACHE_DIR else _LOCATORS[1:]  # type: ignore[attr-defined]
        for kind in takewhile(lambda each: each is not type(self._impl.locator), locators):
            locator: Any = kind(self._py_func, self._py_func.__code__.co_filename)
            read_only = copy(self)
            read_only._cache_file = caching.IndexDataCacheFile(
                locator.get_cache_path(), self._impl.filename_base, locator.get_source_stamp()
            )
            with suppress(Exception):
                if found := caching.FunctionCache.load_overload(read_only, signature, context):
                    return found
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
        with suppress(RuntimeError):  # The source is not in a file.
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
