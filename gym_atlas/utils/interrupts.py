"""Lets Ctrl-C interrupt a kernel. Python runs signal handlers only between its own bytecodes."""

from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic


@intrinsic  # type: ignore[untyped-decorator]
def _check_signals(typing_context: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        function_type = ir.FunctionType(cgutils.int32_t, [])
        check_function = cgutils.get_or_insert_function(
            builder.module, function_type, "PyErr_CheckSignals"
        )
        with cgutils.if_unlikely(
            builder, cgutils.is_true(builder, builder.call(check_function, []))
        ):
            context.call_conv.return_exc(builder)
        return context.get_dummy_value()

    return numba.types.void(), generate_code


check_signals = (lambda: None) if numba.config.DISABLE_JIT else _check_signals
"""Run pending signal handlers, and propagate the exception of one that raises.

It needs the GIL, so it must not be reached from a threaded or a CUDA kernel.
"""
