"""Tiny checkpoints that chat, with a template like each family's, and scripted replies."""

import json
from pathlib import Path
from typing import Any

from tests.support.bpe import added_token, write_json
from tests.support.checkpoints import make_checkpoint
from tests.support.families import decoder
from tests.support.token_settings import template as post_processor

START, END_OF_TURN, END_OF_TEXT = "<s>", "<|end|>", "<|endoftext|>"
SPECIAL = [START, END_OF_TURN, "<|turn|>", "<|python_tag|>", "[THINK]", "[/THINK]"]
SPECIAL += ["[USER]", "[/USER]", "[/RESULT]", "[TOOL_CALLS]", "[CALL_ID]", "[ARGS]"]

# Tokens that `scripted` makes replies of. Some end inside a marker or a key.
PHRASES = ["<think>", "</think>", "<tool_call>", "</tool_call>", "\nHm, é.\n", "\n\n\n", "So: "]
PHRASES += ["No <think> here.", '\n{"name": "wea', 'ther", "argum', 'ents": {"city": "Zü']
PHRASES += ['rich"}}\n', '{"name": "weather", "parameters": {"city": "Zü', 'rich"}', "}]", "[ "]
PHRASES += ["weather", '{"city": "Zü', '<tool_call>{"name": "clock"}</tool_call>']

BASE_SIZE = 601
IDS = {END_OF_TEXT: BASE_SIZE - 1} | {
    token: BASE_SIZE + index for index, token in enumerate(SPECIAL + PHRASES)
}

PLAIN = (
    "{{ bos_token }}{% for m in messages %}<|turn|>{{ m.role + '\n' + m.content }}<|end|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|turn|>assistant\n{% endif %}"
)

# It has no system role, and the two others must take turns.
ALTERNATING = (
    "{% for m in messages %}{% if m.role != ['user', 'assistant'][loop.index0 % 2] %}"
    "{{ raise_exception('The roles must alternate') }}{% endif %}{% endfor %}" + PLAIN
)

HERMES = """\
{{- bos_token }}
{%- if tools %}<|turn|>tools
{% for tool in tools %}{{ tool | tojson }}
{% endfor %}<|end|>
{% endif %}
{%- for m in messages %}<|turn|>{{ m.role }}
{% if m.reasoning_content and loop.last %}<think>
{{ m.reasoning_content }}
</think>

{% endif %}
{{- m.content }}
{%- for call in m.tool_calls %}<tool_call>
{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}
</tool_call>
{%- endfor %}<|end|>
{% endfor %}
{%- if add_generation_prompt %}<|turn|>assistant
{% if enable_thinking is false %}<think></think>{% elif opens %}<think>
{% endif %}{% endif %}"""

LLAMA = """\
{{- bos_token }}
{%- if tools is not none %}<|turn|>tools
{{ tools | tojson(indent=2) }}<|end|>{% endif %}
{%- for m in messages %}<|turn|>{{ m.role }}
{% if 'tool_calls' in m %}{% set f = m.tool_calls[0].function -%}
{"name": "{{ f.name }}", "parameters": {{ f.arguments | tojson }}}
{%- else %}{{ m.content | trim }}{% endif %}<|end|>
{%- endfor %}
{%- if add_generation_prompt %}<|turn|>assistant
{% endif %}"""

_MISTRAL = """\
{{- bos_token }}{# It reasons between [THINK] and [/THINK]. #}
{%- for m in messages %}
{%- if m.role == 'tool' %}
{%- if m.tool_call_id | length != 9 %}{{ raise_exception('An id has 9 characters') }}{% endif %}
{{- m.tool_call_id }}={{ m.content }}[/RESULT]
{%- elif m.role == 'assistant' %}{{ m.content }}CALLS<|end|>
{%- else %}{% if tools and loop.first %}{{ tools | tojson }}{% endif %}[USER]{{ m.content }}[/USER]
{%- endif %}
{%- endfor %}"""
_LISTED = (
    "{% if m.tool_calls %}[TOOL_CALLS][{% for c in m.tool_calls %}{{ (c.function | tojson)[:-1] }}"
    ', "id": "{{ c.id }}"}{{ "]" if loop.last else ", " }}{% endfor %}{% endif %}'
)
_NAMED = (
    "{% for c in m.tool_calls %}[TOOL_CALLS]{{ c.function.name }}[CALL_ID]{{ c.id }}"
    "[ARGS]{{ c.function.arguments | tojson }}{% endfor %}"
)

TEMPLATES = {
    "plain": PLAIN,
    "alternating": ALTERNATING,
    "hermes": HERMES,
    "llama": LLAMA,
    "listed": _MISTRAL.replace("CALLS", _LISTED),
    "named": _MISTRAL.replace("CALLS", _NAMED),
}


def tool(name: str, **properties: Any) -> dict[str, Any]:
    parameters = {"type": "object", "properties": properties, "required": list(properties)}
    return {"type": "function", "function": {"name": name, "parameters": parameters}}


TOOLS = [
    tool("weather", city={"enum": ["Zürich", "<Oslo>"], "default": None}),
    tool("clock", zone={"type": "integer", "minimum": -12.0, "maximum": 14}),
]


def user(content: Any) -> dict[str, Any]:
    return {"role": "user", "content": content}


def assistant(content: Any, **more: Any) -> dict[str, Any]:
    return {"role": "assistant", "content": content, **more}


def make_chat_checkpoint(
    folder: Path, template: Any = PLAIN, generation: dict[str, Any] | None = None
) -> Path:
    """`template` goes into tokenizer_config.json. The tokenizer adds a start token of its own, and
    only the template shows that END_OF_TURN ends a turn.
    """

    def add_tokens(description: dict[str, Any]) -> None:
        description["added_tokens"] += [
            added_token(token, IDS[token], special=token in SPECIAL) for token in SPECIAL + PHRASES
        ]
        description["post_processor"] = post_processor(IDS[START], "A")

    config = decoder("llama", 64, 2, 1, max_position_embeddings=1024, num_hidden_layers=1)
    make_checkpoint(folder, config=config, padding=len(IDS) - 1, edit_tokenizer=add_tokens)
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "chat_template": template}
    write_json(folder / "tokenizer_config.json", settings | {"bos_token": START})
    if generation:
        write_json(folder / "generation_config.json", generation)
    return folder


def chat_models(folder: Path) -> list[str]:
    """A daemon's arguments, for a model of each name in TEMPLATES."""
    made = [make_chat_checkpoint(folder / name, text) for name, text in TEMPLATES.items()]
    return [f"--model={each}" for each in made]


def scripted(*tokens: str) -> dict[str, Any]:
    """The options with which any model says these tokens of IDS, each once, and ends its turn."""
    biases = [
        (IDS[token], 2000.0 - 100 * place) for place, token in enumerate([*tokens, END_OF_TURN])
    ]
    return {"logit_bias": biases, "presence_penalty": 4000.0, "temperature": 0}


def scripted_flags(*tokens: str) -> list[str]:
    biases = [f"--logit-bias={id}={value}" for id, value in scripted(*tokens)["logit_bias"]]
    return [*biases, "--presence-penalty=4000", "--temperature=0"]


HERMES_CALL = ["<tool_call>", '\n{"name": "wea', 'ther", "argum', 'ents": {"city": "Zü']
HERMES_CALL += ['rich"}}\n', "</tool_call>"]
THOUGHT = ["<think>", "\nHm, é.\n", "</think>", "\n\n\n"]
ZURICH = json.dumps({"city": "Zürich"}, ensure_ascii=False)
