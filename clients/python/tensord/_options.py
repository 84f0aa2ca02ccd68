"""The keyword arguments of the client's methods. They are the protocol's; None means not given."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, Literal, Protocol, TypeAlias, TypedDict

from ._host import to_host

Prompt: TypeAlias = str | Sequence[int]

# In the form of OpenAI's chat. A string is one message of the user's.
Messages: TypeAlias = str | Sequence[Mapping[str, Any]]


class HasSchema(Protocol):
    """Such as a pydantic model."""

    def model_json_schema(self) -> dict[str, Any]: ...


class _Direction(TypedDict):
    layer: int
    vector: Any  # one row of the model's width: an array, a torch tensor or a list


class Steering(_Direction, total=False):
    """`scale * vector` is added to the hidden state `layer`, at every position."""

    scale: float


class CallOptions(TypedDict, total=False):
    model: str | None
    timeout_ms: int | None
    cache_salt: str | None


class _ReplyOptions(CallOptions, total=False):
    max_tokens: int | None
    temperature: float | None
    top_k: int | None
    top_p: float | None
    min_p: float | None
    repetition_penalty: float | None
    frequency_penalty: float | None
    presence_penalty: float | None
    logit_bias: Mapping[int, float] | Sequence[tuple[int, float]] | None
    seed: int | None
    stop: str | Sequence[str] | None
    stop_token_ids: Sequence[int] | None
    min_tokens: int | None
    include_stop_str_in_output: bool | None
    skip_special_tokens: bool | None
    ignore_eos: bool | None
    json_schema: dict[str, Any] | str | HasSchema | None
    regex: str | None
    choice: Sequence[str] | None
    steering: Steering | None
    logprobs: bool | None
    top_logprobs: int | None


class _TemplateOptions(TypedDict, total=False):
    tools: Sequence[Mapping[str, Any]] | None
    chat_template_kwargs: Mapping[str, Any] | None


class GenerateOptions(_ReplyOptions, total=False):
    truncate: Literal["left"] | None
    special: bool | None
    add_special_tokens: bool | None


class ChatOptions(_ReplyOptions, _TemplateOptions, total=False):
    tool_choice: Literal["auto", "none", "required"] | Mapping[str, Any] | None
    parallel_tool_calls: bool | None


class TokenizeOptions(CallOptions, _TemplateOptions, total=False):
    messages: Messages | None
    add_generation_prompt: bool | None


class ScoreOptions(CallOptions, _TemplateOptions, total=False):
    messages: Messages | None
    context: Prompt | None
    bos: bool | None
    stride: int | None
    steering: Steering | None
    stats: Sequence[Literal["rank", "entropy", "variance"]] | None
    top_logprobs: int | None
    special: bool | None
    add_special_tokens: bool | None


def with_wire_steering(args: Mapping[str, Any]) -> dict[str, Any]:
    """The same arguments, with any array among their steering as a tensor of the protocol's."""
    steering = args.get("steering")
    if not isinstance(steering, Mapping) or not hasattr(steering.get("vector"), "__array__"):
        return dict(args)
    vector = to_host(steering["vector"], borrow=True)
    return {**args, "steering": {**steering, "vector": vector.to_wire(bytes(vector.data))}}


def wire_args(options: Mapping[str, Any], **inputs: object) -> dict[str, Any]:
    """Rewrites the forms that only this client accepts as the protocol's."""
    args = with_wire_steering({**inputs, **options})
    if isinstance(args.get("messages"), str):
        args["messages"] = [{"role": "user", "content": args["messages"]}]
    if isinstance(args.get("tools"), list | tuple):  # as json_schema, below
        args["tools"] = json.dumps(args["tools"], ensure_ascii=False, default=dict)
    if isinstance(bias := options.get("logit_bias"), Mapping):
        args["logit_bias"] = list(bias.items())
    if isinstance(stop := options.get("stop"), str):
        args["stop"] = [stop]
    if hasattr(args.get("json_schema"), "model_json_schema"):
        args["json_schema"] = args["json_schema"].model_json_schema()
    if isinstance(args.get("json_schema"), dict):  # as text, it may nest deeper than a message
        args["json_schema"] = json.dumps(args["json_schema"], ensure_ascii=False)
    return args
