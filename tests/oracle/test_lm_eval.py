"""lm-evaluation-harness, unmodified, over HTTP and against its own transformers back end.

`pytest -s` shows the measured errors.
"""

import json

import lm_eval
import numpy as np
import pytest
from lm_eval.tasks import TaskManager

from tests.support.daemon import Daemon
from tests.support.http import HTTP, Http
from tests.support.published import PROMPTS, PROSE, SMOLLM2, find_model

pytestmark = pytest.mark.timeout(1800)

WORDS = PROSE.split()
TASKS = {
    "next_words": (
        {
            "output_type": "multiple_choice",
            "doc_to_choice": "choices",
            "doc_to_target": 0,
            "metric_list": [{"metric": "acc"}],
        },
        [
            {
                "text": " ".join(WORDS[at - 30 : at]),
                "choices": [WORDS[at], " ".join(WORDS[at + 9 : at + 12]), "the", "naïve 🙂"],
            }
            for at in range(30, 270, 20)
        ],
    ),
    "perplexity": (
        {
            "output_type": "loglikelihood_rolling",
            "doc_to_target": "text",
            "metric_list": [{"metric": "bits_per_byte"}],
        },
        [{"text": " ".join(WORDS[:200])}, {"text": "Grüße, 世界"}],
    ),
    "continuation": (
        {
            "output_type": "generate_until",
            "doc_to_target": "text",
            "generation_kwargs": {"until": ["."], "max_gen_toks": 12, "do_sample": False},
            "metric_list": [{"metric": "exact_match"}],
        },
        [{"text": text} for text in PROMPTS],
    ),
}


@pytest.fixture(scope="module")
def evaluate(tmp_path_factory):
    """Runs the tasks on a back end, and gives each one's responses."""
    folder = tmp_path_factory.mktemp("tasks")
    for name, (settings, rows) in TASKS.items():
        data = folder / f"{name}.jsonl"
        data.write_text("".join(json.dumps(row) + "\n" for row in rows))
        source = {"data_files": {"test": str(data)}, "cache_dir": str(folder / "cache")}
        task = {"task": name, "dataset_path": "json", "dataset_kwargs": source, **settings}
        (folder / f"{name}.yaml").write_text(
            json.dumps({"test_split": "test", "doc_to_text": "text", **task})
        )

    def run(backend, **arguments):
        tasks = TaskManager(include_path=str(folder), include_defaults=False)
        samples = lm_eval.simple_evaluate(
            backend, arguments, list(TASKS), task_manager=tasks, bootstrap_iters=0
        )["samples"]
        return {
            name: [response for row in samples[name] for response in row["filtered_resps"]]
            for name in TASKS
        }

    return run


@pytest.fixture(scope="module", params=[None, SMOLLM2], ids=["gpt2", "smollm2"])
def folder(request):
    return find_model(request.param)


@pytest.fixture(scope="module")
def expected(evaluate, folder):
    return evaluate("hf", pretrained=str(folder), dtype="float32", device="cpu")


@pytest.mark.parametrize(
    "options",
    [
        {"tokenizer_backend": "remote", "batch_size": 8},
        {"tokenizer_backend": "huggingface", "num_concurrent": 4},
    ],
    ids=["remote tokenizer, batches", "local tokenizer, concurrent"],
)
def test_its_log_likelihoods_agree_with_transformers(evaluate, expected, folder, device, options):
    with Daemon("--model", folder, "--dtype", "f32", *HTTP, device=device) as daemon:
        url = f"{Http(daemon).url}/v1/completions"
        got = evaluate(
            "local-completions", model=str(folder), base_url=url, max_length=1024, **options
        )

    ours, theirs = (np.array(result["next_words"], float) for result in (got, expected))
    error = np.abs(ours[:, 0] - theirs[:, 0]).max()
    print(f"\nlargest error of {len(ours)} log-likelihoods: {error:.2g}")
    assert error < 1e-3
    assert 0 < theirs[:, 1].sum() < len(theirs)
    assert ours[:, 1].tolist() == theirs[:, 1].tolist(), (
        "whether each continuation is the greedy one"
    )
    assert got["perplexity"] == pytest.approx(expected["perplexity"], rel=1e-5)
    assert got["continuation"] == expected["continuation"]
