"""Single-precision functions made of plain arithmetic, so that loops over them vectorise."""

from typing import Any

import numpy as np
from numpy.polynomial import chebyshev
from scipy.special import erfcx, factorial

from rung.runtime.compiled import inlined

ZERO, HALF, ONE, TWO = np.array([0, 0.5, 1, 2], np.float32)
# Stopping here keeps products clear of subnormal numbers, which are a hundred times slower.
_LEAST_EXPONENT = np.float32(-40)
_LOG_2, _LOG2_E = np.array([np.log(2), 1 / np.log(2)], np.float32)
_E2, _E3, _E4, _E5, _E6 = (1 / factorial(np.arange(2, 7))).astype(np.float32)
_L3, _L5, _L7, _L9 = (2 / np.arange(3, 10, 2)).astype(np.float32)
_ROOT_HALF_BITS = int(np.float32(np.sqrt(0.5)).view(np.int32))
_TAIL_SCALE = np.float32(3)


def _tail_over_t(y: Any) -> Any:
    t = (y + 1) / 2
    return erfcx(_TAIL_SCALE * (1 / t - 1) / np.sqrt(2)) / (2 * t)


_T0, _T1, _T2, _T3, _T4, _T5, _T6, _T7, _T8, _T9 = chebyshev.cheb2poly(
    chebyshev.chebinterpolate(_tail_over_t, 9)
).astype(np.float32)


@inlined
def exp_negative(x: Any) -> Any:
    """exp(x) for x <= 0."""
    x = x if x > _LEAST_EXPONENT else _LEAST_EXPONENT
    twos = np.int32(x * _LOG2_E - HALF)
    r = x - np.float32(twos) * _LOG_2
    series = ONE + r * (ONE + r * (_E2 + r * (_E3 + r * (_E4 + r * (_E5 + r * _E6)))))
    return series * np.int32((twos + 127) << 23).view(np.float32)


@inlined
def log_positive(x: Any) -> Any:
    """log(x) for a normal x > 0."""
    bits = np.float32(x).view(np.int32)
    twos = np.int32(bits - _ROOT_HALF_BITS) >> 23
    mantissa = np.int32(bits - (twos << 23)).view(np.float32)
    t = (mantissa - ONE) / (mantissa + ONE)
    s = t * t
    return np.float32(np.int32(twos)) * _LOG_2 + t * (
        TWO + s * (_L3 + s * (_L5 + s * (_L7 + s * _L9)))
    )


@inlined
def scaled_normal_tail(x: Any) -> Any:
    """Phi(-x) exp(x^2 / 2) for x >= 0."""
    t = _TAIL_SCALE / (_TAIL_SCALE + x)
    y = TWO * t - ONE
    high = _T5 + y * (_T6 + y * (_T7 + y * (_T8 + y * _T9)))
    return t * (_T0 + y * (_T1 + y * (_T2 + y * (_T3 + y * (_T4 + y * high)))))


@inlined
def larger(a: Any, b: Any) -> Any:
    return a if a > b else b
