"""Random calls that keep a daemon's steps changing in size and kind."""

import random
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from tests.support.daemon import Daemon
from tests.support.wire import Wire, request


def _random_call(chooser: random.Random, id: int, model: dict[str, Any]) -> bytes:
    length = min(chooser.choice([2, 5, 40, 300]), model["context"] - 1)
    prompt = chooser.choices(range(model["vocabulary"]), k=chooser.randint(1, length))
    common = {"model": model["name"], "prompt": prompt}
    if chooser.random() < 0.2:
        return request(id, "score", **common, top_logprobs=chooser.choice([0, 2]))
    return request(id, "generate", **common, max_tokens=chooser.randint(1, 24), ignore_eos=True)


@contextmanager
def other_traffic(daemon: Daemon, name: str, largest_burst: int) -> Iterator[None]:
    """Sends bursts of calls to the model `name`, until the block ends. All must succeed."""
    with daemon.client() as client:
        (model,) = (each for each in client.info().models if each["name"] == name)
    ended = threading.Event()

    def send_bursts() -> None:
        chooser = random.Random(0)
        with Wire(daemon.address) as wire:
            while not ended.is_set():
                count = round(largest_burst ** chooser.random())
                wire.send(*(_random_call(chooser, id, model) for id in range(count)))
                assert not any(error for error, _ in wire.responses(count).values())

    with ThreadPoolExecutor(1) as pool:
        sender = pool.submit(send_bursts)
        try:
            yield
        finally:
            ended.set()
        sender.result()
