"""Many clients that call without a pause, and tell by each reply which model made it."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from tests.support.daemon import PATIENCE
from tests.support.http import Http
from tests.support.reference import Reference

CLIENTS = 32
PROMPT = list(range(1, 35))  # a whole page, which the prefix cache keeps
LENGTH = 4


def replies_of(folders):
    """The log-probabilities of each model's greedy reply."""
    references = [Reference(folder) for folder in folders]
    replies = [each.greedy(PROMPT, LENGTH) for each in references]
    return [
        each.token_logprobs(PROMPT + reply)[-LENGTH:]
        for each, reply in zip(references, replies, strict=True)
    ]


class Crowd:
    """Every fourth client uses HTTP, and the others stream over RPC. Each names the models in
    `names` in turn, and that list may change. Leaving the `with` block raises any client's failure.
    """

    SETTINGS = {"max_tokens": LENGTH, "temperature": 0, "ignore_eos": True, "logprobs": True}

    def __init__(self, daemon, replies, names):
        self.daemon, self.replies, self.names = daemon, replies, names
        self.seen = set()  # pairs of a name and the index of the model that answered to it
        self._news = threading.Condition()
        self._is_over = False
        self._threads = ThreadPoolExecutor(CLIENTS)

    @property
    def is_calling(self):
        return not self._is_over

    def identify(self, reply):
        """The one model that gives every token of the reply its log-probability."""
        logprobs = reply if isinstance(reply, list) else reply.logprobs
        (index,) = (
            i for i, own in enumerate(self.replies) if np.allclose(logprobs, own, atol=1e-3)
        )
        return index

    def wait_for_reply(self, name, index):
        """Waits for one that comes from now on."""
        earlier = set()
        with self._news:
            earlier, self.seen = self.seen, earlier
            assert self._news.wait_for(
                lambda: (name, index) in self.seen or self._is_over, PATIENCE
            )
            self.seen |= earlier

    def _over_http(self, web, name):
        settings = self.SETTINGS | {"logprobs": 0, "n": 2}
        first, second = web.complete(model=name, prompt=PROMPT, **settings).result["choices"]
        index = self.identify(first["logprobs"]["token_logprobs"])
        assert self.identify(second["logprobs"]["token_logprobs"]) == index
        return index

    def _over_rpc(self, client, name):
        chunks = client.stream(PROMPT, model=name, **self.SETTINGS)
        return self.identify([value for chunk in chunks for value in chunk.logprobs])

    def _run(self, turn):
        call, connect = (
            (self._over_rpc, self.daemon.client) if turn % 4 else (self._over_http, None)
        )
        try:
            with connect() if connect else Http(self.daemon) as connection:
                while not self._is_over:
                    turn += 1
                    names = self.names
                    name = names[turn % len(names)]
                    index = call(connection, name)
                    with self._news:
                        self.seen.add((name, index))
                        self._news.notify_all()
        finally:
            with self._news:
                self._is_over = True
                self._news.notify_all()

    def __enter__(self):
        self._clients = [self._threads.submit(self._run, number) for number in range(CLIENTS)]
        return self

    def __exit__(self, *exception):
        self._is_over = True
        self._threads.shutdown()
        for client in self._clients:
            client.result()
