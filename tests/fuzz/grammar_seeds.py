"""Seeds for the target that compiles constraints."""

from collections.abc import Iterator

import msgpack

from tests.support.schemas import REGEXES, SCHEMAS


def grammar() -> Iterator[bytes]:
    choices = [["yes", "no", "not yet", ""], ["é", "éa", "🙂"]]
    for seed, constraint in enumerate([*SCHEMAS.values(), *REGEXES, *choices]):
        yield msgpack.packb([seed, constraint])
