"""The blocking client."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Literal, overload

from ._address import Dialer
from ._array import Array
from ._calls import Pending, Stream
from ._connection import Connection
from ._forward import Forward, ForwardOptions, Prompts, start_forward, suppress_restart
from ._many import ManyCalls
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


class Client(Tensors[Array], ManyCalls):
    """A connection to a daemon, which is made again if it ends.

    `address` is "unix:PATH", "tcp:HOST:PORT" or "tls:HOST:PORT". It defaults to TENSORD_ADDRESS,
    else the user's socket and then the system's. `token` defaults to the one in the file at
    TENSORD_TOKEN_FILE. `tls` is a file of CA certificates or an `ssl.SSLContext`; it defaults to
    TENSORD_CA_FILE, else the system's. With `timeout`, a wait for a result or a chunk raises
    TimeoutError after that many seconds.

    If the daemon goes away, calls wait `reconnect_timeout` seconds for another, and those that use
    no kept tensor are sent again, up to `retries` times. 0 turns either off.

    Threads that share a client take turns. For concurrency use `submit`, or a client each.
    """

    _array_type = Array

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
        settings = WaitSettings(timeout, retries, reconnect_timeout)
        dialer = Dialer(address, token, tls)
        token = dialer.token()
        self._connection = Connection(dialer.dial(timeout), dialer, settings)
        self._attach(self._connection)
        if token:
            try:
                self.call("auth", token=token)
            except BaseException:
                self.close()
                raise

    @property
    def address(self) -> str:
        """The address that answered."""
        return self._connection.address

    def close(self) -> None:
        """Hangs up, which stops the calls that are still open and frees every array."""
        self._connection.close()

    def __enter__(self) -> Client:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def submit(self, method: str, /, **args: Any) -> Pending:
        """Sends a call without waiting for its result."""
        return Pending(self._connection, self._connection.send(method, args))

    def call(self, method: str, /, **args: Any) -> Any:
        """Makes any call, and returns its result as the daemon sent it."""
        return self._result(self._connection.send(method, args))

    def _result(self, call: Call) -> Any:
        try:
            return Pending(self._connection, call).result()
        except BaseException:
            self._connection.abandon(call)  # after Ctrl-C or a timeout, nobody can collect it
            raise

    def ping(self) -> str:
        """Returns "pong"."""
        return str(self.call("ping"))

    def info(self, *, plan: bool = False) -> Info:
        """The daemon's version, devices, models, limits and counters.

        With `plan`, each model also lists the kernels that run its ops.
        """
        return Info.from_wire(self.call("info", plan=plan))

    def describe(self) -> dict[str, Any]:
        """Every method and op, with its parameters."""
        return dict(self.call("describe"))

    def list_models(self) -> list[dict[str, Any]]:
        """The models that calls can name: those that are loaded, and those of --model-folder."""
        return list(self.call("list_models")["models"])

    def load(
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
        self.call(
            "load",
            source=os.fspath(source),
            name=name,
            max_context=max_context,
            chat_template=None if chat_template is None else os.fspath(chat_template),
            quantize=quantize,
            replace=replace or None,
            timeout_ms=timeout_ms,
        )

    def unload(self, name: str) -> None:
        """Stops serving a model, and returns once its calls have ended and its memory is free."""
        self.call("unload", name=name)

    def tokenize(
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
        return Tokenized.from_wire(self.call("tokenize", **args))

    def detokenize(self, tokens: Sequence[int], **options: Unpack[CallOptions]) -> Detokenized:
        """Turns token ids back into text."""
        return Detokenized.from_wire(self.call("detokenize", tokens=tokens, **options))

    def generate(self, prompt: Prompt = "", **options: Unpack[GenerateOptions]) -> Generation:
        """Continues `prompt`, and returns when the text is complete."""
        return Generation.from_wire(self.call("generate", **wire_args(options, prompt=prompt)))

    def stream(self, prompt: Prompt = "", **options: Unpack[GenerateOptions]) -> Stream:
        """Starts to continue `prompt`, and returns an iterator over the chunks as they come."""
        args = wire_args(options, prompt=prompt) | {"stream": True}
        return Stream(self._connection, self._connection.send("generate", args))

    def chat(self, messages: Messages, **options: Unpack[ChatOptions]) -> Generation:
        """The assistant's next turn. Append its `message` to `messages` to go on."""
        return Generation.from_wire(self.call("chat", **wire_args(options, messages=messages)))

    def stream_chat(self, messages: Messages, **options: Unpack[ChatOptions]) -> Stream:
        """Starts the assistant's next turn, and returns an iterator over its chunks."""
        args = wire_args(options, messages=messages, stream=True)
        return Stream(self._connection, self._connection.send("chat", args))

    def score(self, prompt: Prompt | None = None, **options: Unpack[ScoreOptions]) -> Score:
        """The log-probability of each token of `prompt`, or of the assistant's in `messages`."""
        call = self._connection.send("score", asking_for_packed(wire_args(options, prompt=prompt)))
        return Score.from_wire(self._result(call))

    @overload
    def embed(
        self, inputs: Inputs, *, keep: Literal[False] = False, **options: Unpack[EmbedOptions]
    ) -> Embeddings[Vectors]: ...

    @overload
    def embed(
        self, inputs: Inputs, *, keep: Literal[True], **options: Unpack[EmbedOptions]
    ) -> Embeddings[Array]: ...

    def embed(
        self, inputs: Inputs, *, keep: bool = False, **options: Unpack[EmbedOptions]
    ) -> Embeddings[Any]:
        """A vector for each of `inputs`, which are texts or lists of ids. For a corpus, there is
        `embed_many`. With keep=True the vectors stay on the device, as an array that ops take.
        """
        if not keep:
            return Embeddings.from_wire(self.call("embed", inputs=inputs, **options))
        call, kept = start_kept_embed(self, inputs, options)
        return Embeddings.from_wire(self._wait(call).outcome(), kept)

    def rerank(
        self, query: str, documents: Iterable[str], **options: Unpack[RerankOptions]
    ) -> Reranking:
        """Scores how well each of `documents` answers `query`, and gives the best first."""
        return Reranking.from_wire(self.call("rerank", query=query, documents=documents, **options))

    @overload
    def forward(
        self, prompt: Prompts, *, keep: Literal[False] = False, **options: Unpack[ForwardOptions]
    ) -> Forward[NDArray[Any]]: ...

    @overload
    def forward(
        self, prompt: Prompts, *, keep: Literal[True], **options: Unpack[ForwardOptions]
    ) -> Forward[Array]: ...

    def forward(
        self, prompt: Prompts, *, keep: bool = False, **options: Unpack[ForwardOptions]
    ) -> Forward[Any]:
        """The model's hidden states at `layers`, by default the last, and any logits and attention
        weights, for one prompt or a list of them.

        With keep=True it does not wait, and they stay on the device, as arrays that ops take.
        """
        if keep:
            return start_forward(self, prompt, options, self._wait)[1]
        for _ in range(self._connection.retries):
            with suppress_restart():
                return self._fetch_forward(prompt, options)
        return self._fetch_forward(prompt, options)

    def sync(self) -> None:
        """Waits for every op so far, and raises the first failure that has not been raised."""
        self._finish_sync(self._wait(self._start_sync()))

    def _fetch_forward(self, prompt: Prompts, options: ForwardOptions) -> Forward[Any]:
        call, kept = start_forward(self, prompt, options, self._wait)
        self._wait(call).outcome()
        return kept._holding([array.numpy() for array in kept._arrays()])

    def _wait(self, call: Call) -> Call:
        self._connection.wait(call)
        return call
