"""Chats against transformers: real SmolLM2, and a template like each family's."""

import re

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedTokenizerFast

from tests.support.chats import TOOLS, assistant, user
from tests.support.daemon import ROOT, Daemon
from tests.support.published import SMOLLM2, find_model
from tests.support.texts import AWKWARD

SYSTEM = {"role": "system", "content": "Be brief."}
CALL = {"name": "weather", "arguments": {"city": "Zürich", "days": 1.0}}
TOOL_LOOP = [
    SYSTEM,
    user("Is it <warm> in 中国?"),
    assistant("", tool_calls=[{"id": "abc123xyz", "type": "function", "function": CALL}]),
    {"role": "tool", "tool_call_id": "abc123xyz", "content": "9 °C"},
    assistant("No.", reasoning="That is cold."),
]


@pytest.fixture(scope="module")
def smollm2(device):
    daemon = Daemon("--model", find_model(SMOLLM2), "--dtype", "f32", device=device)
    with daemon, daemon.client() as client:
        yield client


@pytest.fixture(scope="module")
def tokenizer():
    """Its class, GPT2Tokenizer, would not split digits as its tokenizer.json says to."""
    return PreTrainedTokenizerFast.from_pretrained(find_model(SMOLLM2))


@pytest.fixture(scope="module")
def peer():
    return AutoModelForCausalLM.from_pretrained(find_model(SMOLLM2), dtype=torch.float32)


def ids_of(tokenizer, messages, **options):
    return tokenizer.apply_chat_template(messages, return_dict=False, **options)


@pytest.mark.parametrize("prompts", [True, False])
def test_the_ids_of_smollm2(smollm2, tokenizer, prompts):
    for text in (each for each in AWKWARD if "<|" not in each):
        for messages in [[user(text)], [SYSTEM, user(text), assistant(text), user(" a\n")]]:
            got = smollm2.tokenize(messages=messages, add_generation_prompt=prompts).tokens
            assert got == ids_of(tokenizer, messages, add_generation_prompt=prompts), messages


def test_its_greedy_answer_and_the_score_of_that(smollm2, tokenizer, peer):
    messages = [user("What is the capital of France?")]
    prompt = ids_of(tokenizer, messages, add_generation_prompt=True)
    ids = peer.generate(torch.tensor([prompt]), do_sample=False, max_new_tokens=60)
    answer = ids[0, len(prompt) :]

    reply = smollm2.chat(messages, temperature=0)
    assert (reply.tokens, reply.finish_reason) == (answer.tolist(), "eos")
    assert reply.text == tokenizer.decode(answer, skip_special_tokens=True)

    with torch.no_grad():
        logprobs = peer(ids).logits[0, len(prompt) - 1 : -1].log_softmax(-1)
    score = smollm2.score(messages=[*messages, reply.message])
    assert score.tokens == reply.tokens
    np.testing.assert_allclose(score.logprobs, logprobs[range(len(answer)), answer], atol=1e-3)


def test_the_examples_of_the_manual(smollm2, monkeypatch, capsys):
    monkeypatch.setenv("TENSORD_ADDRESS", smollm2.address)
    manual = (ROOT / "docs/chat.md").read_text()
    printed = []
    for example in re.findall(r"^```python\n(.*?)^```", manual, re.MULTILINE | re.DOTALL):
        exec(example, {})
        printed.append(capsys.readouterr().out)

    capitals, weather, many, scores = printed
    right, wrong = (float(line.split()[0]) for line in scores.splitlines())
    assert "Paris" in capitals and "Madrid" in capitals and "sunny" in weather and right > wrong
    assert many.index("Paris") < many.index("Tokyo") < many.index("Lima")


@pytest.mark.parametrize("name", ["hermes", "llama", "listed", "named"])
@pytest.mark.parametrize("variables", [{}, {"enable_thinking": False}])
def test_tools_results_and_reasoning(chat_daemon, name, variables):
    with chat_daemon.client() as client:
        folder = next(each["source"] for each in client.info().models if each["name"] == name)
        tokenizer = AutoTokenizer.from_pretrained(folder)
        for count in range(2, len(TOOL_LOOP) + 1):
            messages, options = TOOL_LOOP[:count], {"tools": TOOLS, "add_generation_prompt": True}
            got = client.tokenize(
                messages=messages, model=name, chat_template_kwargs=variables, **options
            )
            assert got.tokens == ids_of(tokenizer, messages, **options, **variables)
