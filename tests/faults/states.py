"""Every state that a call passes through, and how to hold one there.

A hold is a context manager. It sends the scene's call, and within it the call is in that state.
"""

import contextlib
import select
from collections.abc import Callable
from dataclasses import dataclass

from tests.faults import work
from tests.faults.web import Request, complete
from tests.faults.work import Call, call
from tests.support.chats import user
from tests.support.kept import node
from tests.support.load import fill_backlog
from tests.support.tensor_wire import f32, span

MAX_BACKLOG = 256 << 10
REPLY = {"seed": 1, "max_tokens": 8, "ignore_eos": True}
GENERATE = call("generate", prompt=work.PROSE, **REPLY)
ADD = call("op", op="add", inputs=[f32(1, 2), 1])
MEGABYTES = call("op", op="arange", attrs={"shape": [1 << 19]})


@contextlib.contextmanager
def half_sent(scene):
    scene.caller.socket.sendall(scene.message[:-1])
    scene.wait_for(lambda: scene.gauges()["receive_memory"] > 0)
    yield
    with contextlib.suppress(OSError):  # either side may have closed
        scene.caller.socket.sendall(scene.message[-1:])


def stalled(point, nth=1):
    @contextlib.contextmanager
    def hold(scene):
        with getattr(scene.faults, point).stalled(nth):
            scene.send()
            scene.wait_for(lambda: getattr(scene.faults, point).is_stalled)
            yield

    return hold


def behind(first, point):
    """Another client's call is stalled, and this one waits for its turn."""

    @contextlib.contextmanager
    def hold(scene):
        with getattr(scene.faults, point).stalled():
            scene.start_another(first)
            scene.wait_for(lambda: getattr(scene.faults, point).is_stalled)
            scene.send()
            scene.wait_for(lambda: scene.gauges()["open_calls"] == 2)
            yield

    return hold


@contextlib.contextmanager
def without_a_slot(scene):
    with behind(GENERATE, "step")(scene):
        scene.faults.step.stall()
        scene.wait_for(lambda: scene.gauges()["queued"] == 1)
        yield


@contextlib.contextmanager
def preempted(scene):
    """An older call outgrows its third page while this one has the last of four."""
    older = call("generate", prompt=[2] * 92, **REPLY | {"max_tokens": 20})
    with behind(older, "step")(scene):
        scene.faults.step.stall(12)
        scene.wait_for(lambda: scene.faults.step.is_stalled)
        scene.wait_for(lambda: scene.gauges()["preemptions"] == 1)
        yield


def fall_behind(scene):
    fill_backlog(scene.caller.wire, 100)
    scene.wait_for(lambda: scene.gauges()["send_memory"] > MAX_BACKLOG)


@contextlib.contextmanager
def paused_midway(scene):
    with stalled("step", 2)(scene):
        fall_behind(scene)
    yield


@contextlib.contextmanager
def paused_at_once(scene):
    fall_behind(scene)
    scene.send()
    scene.wait_for(lambda: scene.gauges()["open_calls"] == 1)
    yield


@contextlib.contextmanager
def unread(scene):
    scene.send()
    scene.wait_for(lambda: select.select([scene.caller.socket], [], [], 0)[0])
    yield


@dataclass
class State:
    call: Call | Request
    hold: Callable
    before: tuple[Call, ...] = ()
    is_accepted: bool = True
    can_stop: bool = True
    is_behind: bool = False  # in reading, so that a daemon which stops now may not wait for it
    flags: tuple = ()


def states(models):
    load = call("load", source=str(models / "sharded"))
    long_text = call("generate", prompt=work.PROSE * 50, truncate="left", **REPLY)
    stream = call("generate", prompt=[1], stream=True, **REPLY)
    graph = [node("neg", ["x"], "h"), node("exp", ["h"], "y")]
    define = call("graph_define", name="g", inputs=["x"], nodes=graph, outputs=["y"])
    many_values = call("detokenize", tokens=[70] * work.MANY_VALUES)
    # Windows that do not overlap leave nothing in the prefix cache, which allocates off the loop.
    large_result = call("score", prompt=[1] * 200, top_logprobs=64, stride=128)
    completion = complete(prompt=work.PROSE)
    chat = {"messages": [user("A cat")], **REPLY}
    embedder = call("load", source=str(models / "embedder"))
    return {
        "arriving": State(GENERATE, half_sent, is_accepted=False),
        "being parsed": State(many_values, stalled("off_loop"), is_accepted=False),
        "being tokenized": State(long_text, stalled("off_loop")),
        "in the device's inbox": State(GENERATE, behind(GENERATE, "step")),
        "waiting for a slot": State(GENERATE, without_a_slot),
        "in its prompt": State(GENERATE, stalled("step")),
        "streaming": State(stream, stalled("step", 4)),
        "in its last step": State(stream, stalled("step", REPLY["max_tokens"])),
        "in a later window": State(call("score", prompt=[1] * 300), stalled("step", 3)),
        "among its windows": State(
            call("score", prompt=[1] * 300),
            stalled("step", 3),
            flags=("--max-batch", 4, "--step-tokens", 40),
        ),
        "paused": State(stream, paused_midway, is_behind=True),
        "preempted": State(
            call("generate", prompt=[1], stream=True, **REPLY | {"max_tokens": 20}),
            preempted,
            flags=("--max-batch", 2, "--kv-memory", 4 * work.PAGE, "--speculate", "off"),
        ),
        "having drafts checked": State(
            call("generate", prompt=[70] * 20, stream=True, **work.REPETITIVE), stalled("step", 3)
        ),
        "a chat being rendered": State(
            call("chat", **chat | {"messages": [user("A")] + [user("")] * 1000}),
            stalled("off_loop"),
        ),
        "a chat, streaming": State(call("chat", stream=True, **chat), stalled("step", 4)),
        "a schema being compiled": State(
            call("generate", prompt=[1], json_schema=work.SCHEMA, seed=1, max_tokens=8),
            stalled("off_loop"),
        ),
        "under a grammar": State(
            call("generate", prompt=[1], regex="[a-z]{20}", seed=1, max_tokens=8),
            stalled("step", 3),
        ),
        "texts being tokenized": State(
            call("embed", inputs=[work.PROSE * 40] * 2, truncate=True),
            stalled("off_loop"),
            before=(embedder,),
        ),
        "texts being embedded": State(
            call("embed", inputs=["a cat", "a", "cat"]), stalled("step"), before=(embedder,)
        ),
        "an op in the queue": State(ADD, behind(ADD, "op")),
        "a paused op": State(ADD, paused_at_once, is_behind=True),
        "an op": State(ADD, stalled("op")),
        "an op into a region": State(
            call("op", **ADD.args, into=[span(0, 8)]),
            stalled("op"),
            before=(call("region_define", name="r"),),
        ),
        "a graph": State(
            call("graph_run", name="g", inputs=[f32(1, 2)]), stalled("op", 2), before=(define,)
        ),
        "a forward pass": State(call("forward", prompt=[1, 2, 3]), stalled("op", 2)),
        "a load in the queue": State(load, behind(call("load", **load.args, name="first"), "load")),
        "a load": State(load, stalled("load")),
        "a replace": State(
            call("load", source=str(models / "small"), replace=True), stalled("load")
        ),
        "an unload": State(
            call("unload", name="sharded"),
            behind(call("generate", model="sharded", **REPLY), "step"),
            before=(load,),
            can_stop=False,
        ),
        "being packed": State(large_result, stalled("off_loop"), can_stop=False),
        "being sent": State(MEGABYTES, unread, can_stop=False, is_behind=True),
        "HTTP, arriving": State(completion, half_sent, is_accepted=False),
        "HTTP, being parsed": State(
            complete(prompt=[1], user="a" * 20_000), stalled("off_loop"), is_accepted=False
        ),
        "HTTP, waiting for a slot": State(completion, without_a_slot),
        "HTTP, running": State(completion, stalled("step", 2)),
        "HTTP, streaming": State(complete(prompt=[1], stream=True), stalled("step", 3)),
        "HTTP, a chat": State(Request("/v1/chat/completions", chat | {"n": 2}), stalled("step", 3)),
        "HTTP, with one choice done": State(complete(prompt=[1], n=2), stalled("step", 6)),
        "HTTP, with choices to start": State(
            complete(prompt=[[1]] * 3, n=100, max_tokens=1), stalled("step")
        ),
        "HTTP, being sent": State(
            complete(prompt=[1], n=6, max_tokens=100, logprobs=20),
            unread,
            can_stop=False,
            is_behind=True,
        ),
    }
