"""The soak's well-behaved clients. They check each answer against that of an undisturbed daemon."""

import math
import time
from collections import Counter

from tests.faults import web, work
from tests.faults.work import call
from tests.support.chats import user
from tests.support.daemon import reload
from tests.support.kept import floats, packed
from tests.support.wire import Wire, request

LONGEST_BURST = 32
RELOAD_PAUSE = 0.2  # seconds, in which the prefix cache fills again


def random_call(rng):
    """One that depends on no other. Prompts share prefixes, so the prefix cache is at work."""
    prompt = [rng.randrange(4)] * rng.choice([0, 32, 64])
    prompt += rng.choices(range(256), k=rng.randint(1, 30))
    text = work.PROSE * rng.choice([1, 3, 60])
    size = int(math.exp(rng.uniform(0, 12)))
    x = packed(floats(rng.randint(1, 64), 64, seed=size))
    reply = {"seed": size, "max_tokens": rng.randint(1, 32), "top_p": rng.choice([1, 0.9])}
    return rng.choice(
        [
            call("generate", prompt=prompt, logprobs=True, **reply),
            call("generate", prompt=text, truncate="left", stream=True, **reply),
            call("score", context=prompt, prompt=text[:500], stats=["entropy"]),
            call("generate", prompt=prompt, stream=True, **work.REPETITIVE),
            call("generate", prompt=prompt, json_schema=work.SCHEMA, **reply),
            call("generate", prompt=prompt, regex=f"[a-z]{{{size % 40}}}!", **reply),
            call("chat", messages=[user(work.PROSE[: size % 60 + 1])], **reply),
            call("embed", inputs=[text] + ["a cat"] * (size % 20), truncate=True),
            call("rerank", query="a", documents=["cat " * (size % 9 + 1)]),
            call("tokenize", text=text),
            call("forward", prompt=prompt, logits="last"),
            call("op", op="gemm", inputs=[x, x], attrs={"trans_b": True}),
            call("op", op="cumsum", inputs=[packed(floats(size))]),
            call("op", op="rand", attrs={"shape": [size], "seed": size}),
        ]
    )


def random_request(rng):
    prompts = [rng.choices(range(256), k=rng.randint(1, 60)) for _ in range(rng.randint(1, 3))]
    return web.complete(
        prompt=prompts,
        n=rng.randint(1, 3),
        max_tokens=rng.randint(1, 32),
        logprobs=rng.choice([None, 0]),
        echo=rng.random() < 0.3,
        stream=rng.random() < 0.5,
    )


class Clients:
    """Each method is one visit on a new connection, and counts the answers that it has checked."""

    def __init__(self, daemon, models, rng):
        def recorded(script):
            return list(zip(script, work.record(daemon, script), strict=True))

        self._daemon = daemon
        self._models = models
        self._scripts = [recorded(script) for script in work.scripts(models).values()]
        self._loading = recorded(work.scripts(models)["load"])
        self._scripts.remove(self._loading)
        self._calls = recorded([random_call(rng) for _ in range(200)])
        self._requests = recorded([random_request(rng) for _ in range(30)])
        self._requests += recorded(work.encoder_requests())

    def follow_a_script(self, rng):
        return self._play(rng.choice(self._scripts))

    def load_and_unload(self, rng):
        """One at a time, as they use the same name."""
        return self._play(self._loading)

    def reload(self, rng):
        """Gives a model that the others are calling the same weights anew."""
        name, folder = rng.choice([("small", "small"), ("vectors", "embedder")])
        if rng.random() < 0.5:
            (self._models / folder / "config.json").touch()
            reload(self._daemon)
        else:
            with self._daemon.client() as client:
                client.load(str(self._models / folder), name=name, replace=True)
        time.sleep(RELOAD_PAUSE)
        return Counter(reloads=1)

    def complete(self, rng):
        return self._play(rng.sample(self._requests, 4))

    def pipeline(self, rng):
        """Sends a burst of calls, of which some are cancelled and some have little time."""
        burst = rng.choices(self._calls, k=rng.randint(1, LONGEST_BURST))
        ends = rng.choices([None, "cancelled", "deadline_exceeded"], [8, 1, 1], k=len(burst))
        messages = []
        for id, ((each, _), end) in enumerate(zip(burst, ends, strict=True)):
            timeout_ms = rng.uniform(0.1, 3) if end == "deadline_exceeded" else 0
            messages.append(request(id, each.method, **each.args, timeout_ms=timeout_ms))
        messages += [
            [2, "cancel", [{"id": id}]] for id, end in enumerate(ends) if end == "cancelled"
        ]

        outcomes = Counter()
        with Wire(rng.choice(self._daemon.addresses)) as wire:
            wire.send(*messages)
            for id, (error, result) in wire.responses(len(burst)).items():
                each, expected = burst[id]
                if error:
                    assert error["code"] == ends[id], (each.method, error)
                else:
                    work.assert_same(result, expected, each.method)
                outcomes[error["code"] if error else "right"] += 1
            wire.assert_usable()  # a second answer would come before this one's
        return outcomes

    def _play(self, script):
        with script[0][0].connect(self._daemon) as connection:
            for id, (each, expected) in enumerate(script):
                outcome = work.attempt(connection, each, id)
                assert outcome and outcome[0] is None, (each.method, outcome)
                work.assert_same(outcome[1], expected, f"{each!r:.500}")
        return Counter(right=len(script))
