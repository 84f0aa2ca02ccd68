"""Facts about an interface, and which changes to them break a program.

Facts are JSON. A map may gain keys, and reals under NEAR may differ by rounding. All else stays,
except under the keys that RULES names.
"""

import json
import math
from collections.abc import Callable, Iterator
from typing import Any

Facts = dict[str, Any]

AT_LEAST = "at least"  # a bound, or None
AT_MOST = "at most"
MUST_HAVE = "must have"  # what a caller has to give
MAY_BE = "may be"  # what it can choose from
IN_ORDER = "in order"  # a list that grows only at its end
NEAR = "close to"  # computed numbers

RULES: dict[str, Callable[[Any, Any], bool]] = {
    AT_LEAST: lambda old, new: new is None or (old is not None and new <= old),
    AT_MOST: lambda old, new: new is None or (old is not None and new >= old),
    MUST_HAVE: lambda old, new: set(new) <= set(old),
    MAY_BE: lambda old, new: set(old) <= set(new),
    IN_ORDER: lambda old, new: new[: len(old)] == old,
}

# The clients' settings whose defaults only tune, and so are not frozen. flags.py has the daemon's.
TUNING = {
    *("retries", "reconnect_timeout", "reconnect_timeout_ms", "timeout_ms", "spin_us"),
    *("max_calls", "in_flight", "interval", "streams", "duration", "warmup"),
}

# Of f32 arithmetic on another processor. It is both relative and absolute.
TOLERANCE = 1e-4


def _is_same(old: Any, new: Any, tolerance: float) -> bool:
    if isinstance(old, float) and isinstance(new, float):
        return math.isclose(old, new, rel_tol=tolerance, abs_tol=tolerance)
    return type(old) is type(new) and old == new


def breaks(old: Any, new: Any, path: tuple[str, ...] = ()) -> Iterator[str]:
    """A line for each thing that `old` promises and `new` does not keep."""
    rule = RULES.get(path[-1]) if path else None
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old:
            if key in new:
                yield from breaks(old[key], new[key], (*path, key))
            else:
                yield f"{' > '.join((*path, key))}: is gone"
    elif not rule and isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, pair in enumerate(zip(old, new, strict=True)):
            yield from breaks(*pair, (*path, str(index)))
    elif not (rule(old, new) if rule else _is_same(old, new, TOLERANCE if NEAR in path else 0)):
        yield f"{' > '.join(path)}: was {json.dumps(old)}, is {json.dumps(new)}"


def extended(old: Any, new: Any) -> Any:
    """`new`, which breaks nothing, with the reals of `old`. Else rounding could add up unseen."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: extended(old.get(key), item) for key, item in new.items()}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return list(map(extended, old, new))
    return old if _is_same(old, new, TOLERANCE) else new


def to_text(value: Any, indent: str = "", taken: int = 0) -> str:
    """JSON with a line for each thing that fits on one, so that a change reads well."""
    flat = json.dumps(value, ensure_ascii=False, allow_nan=False)
    inner = indent + " "
    if len(indent) + taken + len(flat) < 100:
        return flat
    if isinstance(value, dict):
        keys = [json.dumps(key) + ": " for key in value]
        pairs = zip(keys, value.values(), strict=True)
        lines = [inner + key + to_text(item, inner, len(key)) for key, item in pairs]
    elif isinstance(value, list) and any(isinstance(item, dict) for item in value):
        lines = [inner + to_text(item, inner) for item in value]
    else:
        return flat
    return f"{flat[0]}\n" + ",\n".join(lines) + f"\n{indent}{flat[-1]}"
