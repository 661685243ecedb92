"""The floating-point type in which the networks compute."""

import torch


def supports_fast_bfloat16() -> bool:
    """Return whether the CPU has AVX-512 bfloat16 instructions."""
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))
