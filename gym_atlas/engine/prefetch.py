"""A Numba intrinsic for the CPU's prefetch instruction."""

from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.extending import intrinsic

_READ, _KEEP_IN_ALL_CACHES, _DATA = 0, 3, 1


@intrinsic  # type: ignore[untyped-decorator]
def _prefetch_intrinsic(typing_context: Any, array: Any, byte_offset: Any) -> Any:
    """Prefetch the cache line at `byte_offset` in `array`. An offset out of bounds is harmless."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(array)(context, builder, arguments[0]).data
        address = builder.gep(builder.bitcast(data, cgutils.voidptr_t), [arguments[1]])
        hints = [cgutils.int32_t(hint) for hint in (_READ, _KEEP_IN_ALL_CACHES, _DATA)]
        function_type = ir.FunctionType(ir.VoidType(), [address.type, *(h.type for h in hints)])
        function = builder.module.declare_intrinsic("llvm.prefetch", [address.type], function_type)
        builder.call(function, [address, *hints])

    return types.void(array, types.intp), generate_code


prefetch_cache_line = (
    (lambda array, byte_offset: None) if config.DISABLE_JIT else _prefetch_intrinsic
)
