"""The asyncio client."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Generator, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Literal, cast, overload

from ._address import Dialer
from ._array import AsyncArray
from ._async_calls import AsyncPending, AsyncStream
from ._async_connection import AsyncConnection
from ._async_many import AsyncManyCalls
from ._forward import Forward, ForwardOptions, Prompts, start_forward, suppress_restart
from ._options import (
    CallOptions,
    ChatOptions,
    GenerateOptions,
    Messages,
    Prompt,
    ScoreOptions,
    TokenizeOptions,
    wire_args,
)
from ._packed import asking_for_packed
from ._reconnect import RECONNECT_TIMEOUT, RETRIES, WaitSettings
from ._results import Detokenized, Generation, Info, Score, Tokenized
from ._session import Call
from ._tensors import Tensors
from ._tls import TlsTrust
from ._vectors import (
    Embeddings,
    EmbedOptions,
    Inputs,
    Reranking,
    RerankOptions,
    Vectors,
    start_kept_embed,
)

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from typing_extensions import Unpack


class AsyncClient(Tensors[AsyncArray], AsyncManyCalls):
    """`Client` for asyncio. `await` it, or enter it with `async with`, to connect.

    Any number of tasks on one event loop may share it. Cancelling a task cancels its call. Ops only
    queue work, so they are plain functions; what waits for the daemon is a coroutine.
    """

    _array_type = AsyncArray
    _borrows_memory = False

    def __init__(
        self,
        address: str | None = None,
        token: str | None = None,
        *,
        timeout: float | None = None,
        tls: TlsTrust = None,
        retries: int = RETRIES,
        reconnect_timeout: float = RECONNECT_TIMEOUT,
    ) -> None:
        self._settings = WaitSettings(timeout, retries, reconnect_timeout)
        self._destination = (address, token, tls)

    def __await__(self) -> Generator[Any, None, AsyncClient]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> AsyncClient:
        if self._attached is not None:
            return self
        dialer = await asyncio.to_thread(Dialer, *self._destination)  # it may load certificates
        token = dialer.token()
        wire = await asyncio.to_thread(dialer.dial, self._settings.timeout)
        self._attach(AsyncConnection(wire, dialer, self._settings))
        if token:
            try:
                await self.call("auth", token=token)
            except BaseException:
                self.close()
                raise
        return self

    async def __aexit__(self, *exception: object) -> None:
        self.close()

    @property
    def _connection(self) -> AsyncConnection:
        return cast(AsyncConnection, self._channel)

    @property
    def address(self) -> str:
        """The address that answered."""
        return self._connection.address

    def close(self) -> None:
        """Hangs up, which stops the calls that are still open and frees every array."""
        if self._attached is not None:
            self._attached.close()

    def submit(self, method: str, /, **args: Any) -> AsyncPending:
        """Sends a call without waiting for its result."""
        return AsyncPending(self._connection, self._connection.send(method, args))

    async def call(self, method: str, /, **args: Any) -> Any:
        """Makes any call, and returns its result as the daemon sent it."""
        return await self._result(self._connection.send(method, args))

    async def _result(self, call: Call) -> Any:
        try:
            return (await self._wait(call)).outcome()
        except BaseException:
            self._connection.abandon(call)
            raise

    async def ping(self) -> str:
        """Returns "pong"."""
        return str(await self.call("ping"))

    async def info(self, *, plan: bool = False) -> Info:
        """The daemon's version, devices, models, limits and counters.

        With `plan`, each model also lists the kernels that run its ops.
        """
        return Info.from_wire(await self.call("info", plan=plan))

    async def describe(self) -> dict[str, Any]:
        """Every method and op, with its parameters."""
        return dict(await self.call("describe"))

    async def list_models(self) -> list[dict[str, Any]]:
        """The models that calls can name: those that are loaded, and those of --model-folder."""
        return list((await self.call("list_models"))["models"])

    async def load(
        self,
        source: str | os.PathLike[str],
        *,
        name: str | None = None,
        max_context: int | None = None,
        chat_template: str | os.PathLike[str] | None = None,
        quantize: str | None = None,
        replace: bool = False,
        timeout_ms: int | None = None,
    ) -> None:
        """Serves another model, from a folder or a pulled hub id on the daemon's machine.

        With `replace`, it takes the place of any model of that name, and no call fails.
        """
        await self.call(
            "load",
            source=os.fspath(source),
            name=name,
            max_context=max_context,
            chat_template=None if chat_template is None else os.fspath(chat_template),
            quantize=quantize,
            replace=replace or None,
            timeout_ms=timeout_ms,
        )

    async def unload(self, name: str) -> None:
        """Stops serving a model, and returns once its calls have ended and its memory is free."""
        await self.call("unload", name=name)

    async def tokenize(
        self,
        text: str | None = None,
        *,
        special: bool | None = None,
        add_special_tokens: bool | None = None,
        **options: Unpack[TokenizeOptions],
    ) -> Tokenized:
        """Splits `text` into token ids. With special=False, <|endoftext|> is plain characters.

        With `messages` in its place, it gives the ids that a chat would run, and their text.
        """
        args = wire_args(options, text=text, special=special, add_special_tokens=add_special_tokens)
        return Tokenized.from_wire(await self.call("tokenize", **args))

    async def detokenize(
        self, tokens: Sequence[int], **options: Unpack[CallOptions]
    ) -> Detokenized:
        """Turns token ids back into text."""
        return Detokenized.from_wire(await self.call("detokenize", tokens=tokens, **options))

    async def generate(self, prompt: Prompt = "", **options: Unpack[GenerateOptions]) -> Generation:
        """Continues `prompt`, and returns when the text is complete."""
        return Generation.from_wire(
            await self.call("generate", **wire_args(options, prompt=prompt))
        )

    def stream(self, prompt: Prompt = "", **options: Unpack[GenerateOptions]) -> AsyncStream:
        """Starts to continue `prompt`, and returns an iterator over the chunks as they come."""
        args = wire_args(options, prompt=prompt) | {"stream": True}
        return AsyncStream(self._connection, self._connection.send("generate", args))

    async def chat(self, messages: Messages, **options: Unpack[ChatOptions]) -> Generation:
        """The assistant's next turn. Append its `message` to `messages` to go on."""
        return Generation.from_wire(
            await self.call("chat", **wire_args(options, messages=messages))
        )

    def stream_chat(self, messages: Messages, **options: Unpack[ChatOptions]) -> AsyncStream:
        """Starts the assistant's next turn, and returns an iterator over its chunks."""
        args = wire_args(options, messages=messages, stream=True)
        return AsyncStream(self._connection, self._connection.send("chat", args))

    async def score(self, prompt: Prompt | None = None, **options: Unpack[ScoreOptions]) -> Score:
        """The log-probability of each token of `prompt`, or of the assistant's in `messages`."""
        call = self._connection.send("score", asking_for_packed(wire_args(options, prompt=prompt)))
        return Score.from_wire(await self._result(call))

    @overload
    async def embed(
        self, inputs: Inputs, *, keep: Literal[False] = False, **options: Unpack[EmbedOptions]
    ) -> Embeddings[Vectors]: ...

    @overload
    async def embed(
        self, inputs: Inputs, *, keep: Literal[True], **options: Unpack[EmbedOptions]
    ) -> Embeddings[AsyncArray]: ...

    async def embed(
        self, inputs: Inputs, *, keep: bool = False, **options: Unpack[EmbedOptions]
    ) -> Embeddings[Any]:
        """A vector for each of `inputs`, which are texts or lists of ids. For a corpus, there is
        `embed_many`. With keep=True the vectors stay on the device, as an array that ops take.
        """
        if not keep:
            return Embeddings.from_wire(await self.call("embed", inputs=inputs, **options))
        call, kept = start_kept_embed(self, inputs, options)
        return Embeddings.from_wire((await self._wait(call)).outcome(), kept)

    async def rerank(
        self, query: str, documents: Iterable[str], **options: Unpack[RerankOptions]
    ) -> Reranking:
        """Scores how well each of `documents` answers `query`, and gives the best first."""
        return Reranking.from_wire(
            await self.call("rerank", query=query, documents=documents, **options)
        )

    @overload
    async def forward(
        self, prompt: Prompts, *, keep: Literal[False] = False, **options: Unpack[ForwardOptions]
    ) -> Forward[NDArray[Any]]: ...

    @overload
    async def forward(
        self, prompt: Prompts, *, keep: Literal[True], **options: Unpack[ForwardOptions]
    ) -> Forward[AsyncArray]: ...

    async def forward(
        self, prompt: Prompts, *, keep: bool = False, **options: Unpack[ForwardOptions]
    ) -> Forward[Any]:
        """The model's hidden states at `layers`, by default the last, and any logits and attention
        weights, for one prompt or a list of them.

        With keep=True they stay on the device, as arrays that ops take.
        """
        for _ in range(self._connection.retries):
            with suppress_restart():
                return await self._forward(prompt, keep, options)
        return await self._forward(prompt, keep, options)

    async def sync(self) -> None:
        """Waits for every op so far, and raises the first failure that has not been raised."""
        self._finish_sync(await self._wait(self._start_sync()))

    async def _forward(self, prompt: Prompts, keep: bool, options: ForwardOptions) -> Forward[Any]:
        call, kept = start_forward(self, prompt, options, lambda ended: ended)
        (await self._wait(call)).outcome()
        return kept if keep else kept._holding([await array.numpy() for array in kept._arrays()])

    async def _wait(self, call: Call) -> Call:
        await self._connection.wait(call)
        return call
