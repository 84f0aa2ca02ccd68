"""Which functions there are: by the standard's names, and by numpy's."""

from __future__ import annotations

from collections.abc import Callable
from types import ModuleType
from typing import Any

from . import creation, dtypes, elementwise, ordering, products, shapes, statistics

Functions = dict[str, Callable[..., Any]]


def _from(module: ModuleType, names: str) -> Functions:
    return {name: getattr(module, name) for name in names.split()}


# Their two arguments promote each other.
BINARY = _from(
    elementwise,
    """add atan2 bitwise_and bitwise_left_shift bitwise_or bitwise_right_shift bitwise_xor copysign
    divide equal floor_divide greater greater_equal hypot less less_equal logaddexp logical_and
    logical_or logical_xor maximum minimum multiply not_equal pow remainder subtract""",
)

# They are told the client, as `device`.
MAKERS = _from(creation, "arange asarray empty eye from_dlpack full linspace ones zeros")

STANDARD: Functions = {
    **BINARY,
    **MAKERS,
    **_from(
        elementwise,
        """abs acos acosh asin asinh atan atanh bitwise_invert ceil clip cos cosh exp expm1 floor
        isfinite isinf isnan log log10 log1p log2 logical_not negative positive reciprocal round
        sign signbit sin sinh sqrt square tan tanh trunc where""",
    ),
    **dict.fromkeys(["conj", "real"], elementwise.positive),
    **_from(creation, "empty_like full_like meshgrid ones_like zeros_like"),
    **_from(dtypes, "astype can_cast finfo iinfo isdtype result_type"),
    **_from(
        shapes,
        """broadcast_arrays broadcast_to concat expand_dims flip matrix_transpose moveaxis
        permute_dims reshape roll squeeze stack take take_along_axis tile tril triu unstack""",
    ),
    **_from(
        ordering,
        """argsort nonzero repeat searchsorted sort unique_all unique_counts unique_inverse
        unique_values""",
    ),
    **_from(
        statistics,
        """all any argmax argmin count_nonzero cumulative_prod cumulative_sum diff max mean min prod
        std sum var""",
    ),
    **_from(products, "matmul tensordot vecdot"),
}

_NUMPYS_NAMES = {
    **{f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
    **{"absolute": "abs", "fabs": "abs", "power": "pow", "true_divide": "divide"},
    **{"rint": "round", "around": "round", "conjugate": "conj", "invert": "bitwise_invert"},
    **{"left_shift": "bitwise_left_shift", "right_shift": "bitwise_right_shift"},
    **{"concatenate": "concat", "transpose": "permute_dims", "amin": "min", "amax": "max"},
    **{"cumsum": "cumulative_sum", "cumprod": "cumulative_prod", "copy": "positive"},
}

NUMPY: Functions = {
    **STANDARD,
    **{name: STANDARD[standard] for name, standard in _NUMPYS_NAMES.items()},
    **_from(elementwise, "deg2rad divmod exp2 fmax fmin fmod isclose nan_to_num rad2deg"),
    **{"radians": elementwise.deg2rad, "degrees": elementwise.rad2deg},
    **_from(
        shapes,
        """append array_split atleast_1d atleast_2d column_stack diag diagonal hstack ravel split
        swapaxes vstack""",
    ),
    **_from(ordering, "argwhere bincount flatnonzero isin unique"),
    **_from(
        statistics,
        """allclose array_equal average median nanmax nanmean nanmin nansum percentile ptp
        quantile""",
    ),
    **_from(products, "dot einsum inner outer trace vdot"),
    **{f"linalg.{name}": getattr(products, name) for name in ("norm", "vector_norm")},
    "where": lambda x, *choices: elementwise.where(x, *choices) if choices else ordering.nonzero(x),
    "shape": lambda x: x.shape,
    "ndim": lambda x: x.ndim,
    "size": lambda x, axis=None: x.size if axis is None else x.shape[axis],
    "iscomplexobj": lambda x: False,
    "isrealobj": lambda x: True,
}

# The methods of ufuncs, which run along the first axis unless they are told another.
UFUNC_METHODS: Functions = {
    "add.reduce": statistics.sum,
    "multiply.reduce": statistics.prod,
    "minimum.reduce": statistics.min,
    "maximum.reduce": statistics.max,
    "logical_and.reduce": statistics.all,
    "logical_or.reduce": statistics.any,
    "add.accumulate": statistics.cumulative_sum,
    "multiply.accumulate": statistics.cumulative_prod,
}
