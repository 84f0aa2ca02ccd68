"""tensorctl pull, against a mock hub."""

import json
import os
import pty
import shutil
import stat
import subprocess
import threading
import time
from contextlib import closing, suppress

import pytest

from tests.support.checkpoints import make_checkpoint
from tests.support.corpus import tensorctl
from tests.support.daemon import BUILD, PATIENCE, failed_start, wait_until
from tests.support.encoders import make_embedder, make_reranker
from tests.support.families import FLAGGED
from tests.support.mock_hub import MODEL, OLD_NAME, MockHub, digest
from tests.support.system import in_namespace

WEIGHTS = "model.safetensors"
INDEX = "model.safetensors.index.json"


def files_in(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


@pytest.fixture
def hub(tiny_checkpoint):
    with closing(MockHub(files_in(tiny_checkpoint))) as running:
        yield running


class Puller:
    """Runs pull with a home of its own, and none of the developer's settings or proxies."""

    def __init__(self, hub, home):
        self.env = {
            "HOME": str(home),
            "HF_ENDPOINT": hub.url,
            "HF_HUB_ETAG_TIMEOUT": f"{PATIENCE:.0f}",
        }
        self.env |= {name: os.environ[name] for name in ["LD_LIBRARY_PATH"] if name in os.environ}
        self.cache = home / ".cache/huggingface/hub"
        self.folder = self.cache / "models--acme--tiny"
        self.snapshot = self.folder / "snapshots" / hub.commit

    def start(self, *args, model=MODEL, stderr=subprocess.PIPE, before=(), **env):
        command = [*before, BUILD / "tensorctl", "pull", *args, model]
        env = self.env | {name: str(value) for name, value in env.items()}
        return subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=stderr, text=True)

    def __call__(self, *args, status=0, **options):
        process = self.start(*args, **options)
        self.output, messages = process.communicate(timeout=PATIENCE)
        assert process.returncode == status and "Sanitizer" not in messages, messages
        return messages

    def assert_unfinished(self):
        assert not (self.folder / "refs/main").exists()
        assert not (self.snapshot / WEIGHTS).exists()


@pytest.fixture
def pull(hub, tmp_path):
    return Puller(hub, tmp_path)


def ranges(hub):
    return [request.range for request in hub.downloads() if request.name == WEIGHTS]


def leave_partial(pull, hub, content):
    path = pull.folder / "blobs" / f"{digest(WEIGHTS, hub.files[WEIGHTS])}.incomplete"
    path.parent.mkdir(parents=True)
    path.write_bytes(content)


def test_it_fills_the_standard_layout_with_only_what_is_needed(pull, hub):
    needed = dict(hub.files)
    hub.files |= {"pytorch_model.bin": b"pickle", "README.md": b"#", "vocab.json": b"{}"}
    pull()

    assert pull.output == f"{pull.snapshot}\n"
    assert (pull.folder / "refs/main").read_text() == hub.commit
    assert files_in(pull.snapshot) == needed
    for name, content in needed.items():
        assert os.readlink(pull.snapshot / name) == f"../../blobs/{digest(name, content)}"
    assert len(list((pull.folder / "blobs").iterdir())) == len(needed)


def test_it_fetches_the_chat_templates(pull, hub):
    templates = {
        "chat_template.jinja": b"{{ 1 }}",
        "additional_chat_templates/tool_use.jinja": b"2",
    }
    hub.files |= templates
    pull()
    assert {name: (pull.snapshot / name).read_bytes() for name in templates} == templates


@pytest.mark.parametrize("form", [{}, {"shards": 3, "tokenizer": "files"}])
def test_the_daemon_serves_what_was_pulled(pull, hub, tmp_path, start_daemon, client, form):
    hub.files = files_in(make_checkpoint(tmp_path / "source", **form))
    pull()

    assert files_in(pull.snapshot) == hub.files
    served = start_daemon("--model", MODEL, "--dtype", "f32", env={"HF_HUB_CACHE": str(pull.cache)})
    with served.client() as other:
        assert (
            other.generate("The", temperature=0).text == client.generate("The", temperature=0).text
        )


def test_huggingface_hub_reads_the_cache(pull, hub):
    library = pytest.importorskip("huggingface_hub")
    pull()

    path = library.try_to_load_from_cache(MODEL, WEIGHTS, cache_dir=pull.cache)
    assert path == str(pull.snapshot / WEIGHTS)
    assert library.scan_cache_dir(pull.cache).warnings == []


@pytest.mark.parametrize(
    "variable, below",
    [("HF_HUB_CACHE", ""), ("HF_HOME", "hub"), ("XDG_CACHE_HOME", "huggingface/hub")],
)
def test_variables_move_the_cache(pull, tmp_path, variable, below):
    pull(**{variable: tmp_path / "a folder"})
    assert (tmp_path / "a folder" / below / "models--acme--tiny/refs/main").exists()
    assert not pull.cache.exists()


def test_the_system_cache_is_readable_whatever_the_umask(pull, hub, tmp_path):
    pull(
        "--system", before=in_namespace(var_lib=tmp_path / "lib"), HF_HUB_CACHE=tmp_path / "ignored"
    )

    snapshot = f"tensord/hub/models--acme--tiny/snapshots/{hub.commit}"
    assert pull.output == f"/var/lib/{snapshot}\n"
    assert files_in(tmp_path / "lib" / snapshot) == hub.files
    made = (tmp_path / "lib").rglob("*")
    assert {stat.filemode(path.stat().st_mode) for path in made} == {"drwxr-xr-x", "-rw-r--r--"}
    assert not (tmp_path / "ignored").exists()


def test_the_system_cache_asks_for_sudo(pull, hub, tmp_path):
    unprivileged = [*in_namespace(var_lib=tmp_path / "lib"), "setpriv", "--bounding-set=-all"]
    (tmp_path / "lib").chmod(0o555)

    assert "Run this with sudo" in pull("--system", before=unprivileged, status=1)
    assert hub.requests == []


def test_a_model_that_moved_is_followed(pull, hub):
    hub.token = "secret"
    pull(model=OLD_NAME, HF_TOKEN="secret", HF_ENDPOINT=f"{hub.url}/")
    assert files_in(pull.cache / "models--tiny/snapshots" / hub.commit) == hub.files


def test_a_cached_model_costs_one_request_and_none_offline(pull, hub):
    pull()
    hub.requests.clear()

    assert pull() == ""
    assert [(each.method, each.name) for each in hub.requests] == [("HEAD", "config.json")]
    assert pull(HF_HUB_OFFLINE=1) == ""
    assert len(hub.requests) == 1
    assert pull.output == f"{pull.snapshot}\n"


def test_a_cached_model_outlives_its_hub(pull, hub):
    pull()
    hub.token = "now private"
    assert "using the cached copy" in pull()
    assert pull.output == f"{pull.snapshot}\n"


def test_offline_without_a_copy(pull, hub):
    assert "HF_HUB_OFFLINE" in pull(HF_HUB_OFFLINE="True", status=1)
    assert hub.requests == []


def test_the_offline_switch_of_transformers(pull, hub):
    assert "TRANSFORMERS_OFFLINE is set" in pull(TRANSFORMERS_OFFLINE=1, status=1)
    assert hub.requests == []
    pull(TRANSFORMERS_OFFLINE=1, HF_HUB_OFFLINE=0)


def test_no_token_is_sent_where_that_is_disabled(pull, hub):
    hub.token = "secret"
    messages = pull(HF_TOKEN="secret", HF_HUB_DISABLE_IMPLICIT_TOKEN=1, status=1)
    assert "unset HF_HUB_DISABLE_IMPLICIT_TOKEN" in messages
    assert [request.authorization for request in hub.requests] == [None]


@pytest.mark.parametrize("header", [{"Retry-After": "1"}, {"RateLimit": '"resolvers";r=0;t=0'}])
def test_it_waits_as_long_as_the_hub_asks(pull, hub, header):
    times = []

    def refuse(exchange):
        times.append(time.monotonic())
        exchange.answer(429, header)

    def answer(exchange):
        times.append(time.monotonic())
        exchange.answer(200, body=hub.files[WEIGHTS])

    hub.faults[WEIGHTS] = [refuse, answer]
    assert "waiting 1 s, as asked" in pull() and times[1] - times[0] >= 1


@pytest.mark.parametrize(
    ("status", "headers", "message"),
    [
        (429, {"Retry-After": "7200"}, "It asks for a wait of 7,200 s"),
        (403, {"X-Error-Message": "Accept the licence\x1b"}, "HTTP 403: Accept the licence\ufffd"),
    ],
)
def test_what_the_hub_says_is_passed_on(pull, hub, status, headers, message):
    hub.faults[WEIGHTS] = [lambda exchange: exchange.answer(status, headers)]
    assert message in pull(status=1) and len(ranges(hub)) == 1


def test_list_has_what_is_served_and_what_could_be(pull, hub, start_daemon, tiny_checkpoint):
    def listed(address, *flags, **options):
        env = {"HF_HUB_CACHE": str(pull.cache)}
        return tensorctl(address, "list", *flags, env=env, **options)[0].decode()

    nobody = f"unix:{pull.cache}/none"
    assert listed(nobody, "-a", nobody, status=1) == ""
    pull()
    for name, broken in {"no-weights": WEIGHTS, "other-family": "config.json"}.items():
        copy = shutil.copytree(pull.folder, pull.cache / f"models--acme--{name}")
        (copy / "snapshots" / hub.commit / broken).unlink()
    (copy / "snapshots" / hub.commit / "config.json").write_text('{"model_type": "t5"}')
    assert json.loads(listed(nobody, "--json")) == [
        {"name": MODEL, "state": "pulled", "architecture": "gpt2"}
    ]

    headings, served, pulled = listed(start_daemon("--model", tiny_checkpoint).address).splitlines()
    assert served.split()[:3] == ["tiny", "served", "gpt2"] and pulled.split()[:2] == [
        MODEL,
        "pulled",
    ]
    assert served[headings.index("source") :] == str(tiny_checkpoint)

    by_id = start_daemon("--model", MODEL, env={"HF_HUB_CACHE": str(pull.cache)})
    assert [row["state"] for row in json.loads(listed(by_id.address, "--json"))] == ["served"]


def test_a_new_commit_fetches_only_what_changed(pull, hub):
    pull()
    hub.requests.clear()
    hub.commit = "b" * 40
    hub.files["config.json"] += b"\n"
    pull()

    assert [request.name for request in hub.downloads()] == ["config.json"]
    assert (pull.folder / "refs/main").read_text() == hub.commit
    assert files_in(pull.folder / "snapshots" / hub.commit) == hub.files


def test_a_failed_update_keeps_the_old_commit(pull, hub):
    pull()
    hub.commit = "b" * 40
    hub.files[WEIGHTS] += b" "
    hub.faults[WEIGHTS] = [lambda exchange: exchange.answer(410)]
    assert "HTTP 410" in pull(status=1)
    assert (pull.folder / "refs/main").read_text() == "a" * 40


def test_force_repairs_a_damaged_file(pull, hub):
    pull()
    (pull.snapshot / WEIGHTS).write_bytes(bytes(len(hub.files[WEIGHTS])))
    pull("--force")
    assert files_in(pull.snapshot) == hub.files


def test_a_killed_pull_leaves_no_model_and_resumes(pull, hub):
    content = hub.files[WEIGHTS]
    killed = threading.Event()
    hub.faults[WEIGHTS] = [
        lambda exchange: (exchange.answer(200, body=content, cut=100_000), killed.wait(PATIENCE))
    ]
    partial = pull.folder / "blobs" / f"{digest(WEIGHTS, content)}.incomplete"
    with pull.start() as process:
        wait_until(lambda: partial.exists() and partial.stat().st_size == 100_000)
        process.kill()
    killed.set()

    pull.assert_unfinished()
    assert "tensorctl pull" in failed_start("--model", MODEL, env={"HF_HUB_CACHE": str(pull.cache)})
    pull(HF_HUB_OFFLINE=1, status=1)
    assert "resumed at" in pull()
    assert ranges(hub) == [None, "bytes=100000-"]
    assert files_in(pull.snapshot) == hub.files


def test_a_broken_transfer_and_a_busy_hub_are_retried(pull, hub):
    hub.faults[WEIGHTS] = [
        lambda exchange: exchange.answer(200, body=hub.files[WEIGHTS], cut=5000),
        lambda exchange: exchange.answer(503, body=b"try later"),
    ]
    pull()
    assert ranges(hub) == [None, "bytes=5000-", "bytes=5000-"]
    assert files_in(pull.snapshot) == hub.files


def test_it_gives_up_on_a_hub_that_keeps_failing(pull, hub):
    hub.faults[WEIGHTS] = [lambda exchange: exchange.answer(500)] * 10
    assert f"{WEIGHTS}: {hub.url} answered with HTTP 500" in pull(status=1)
    pull.assert_unfinished()


def test_a_range_that_gets_a_200_starts_over(pull, hub):
    leave_partial(pull, hub, hub.files[WEIGHTS][:5000])
    hub.faults[WEIGHTS] = [lambda exchange: exchange.answer(200, body=hub.files[WEIGHTS])]
    pull()
    assert ranges(hub) == ["bytes=5000-"]
    assert files_in(pull.snapshot) == hub.files


@pytest.mark.parametrize("size, expected", [(5000, ["bytes=5000-", None]), (10**7, [None])])
def test_a_damaged_partial_file_starts_over(pull, hub, size, expected):
    leave_partial(pull, hub, bytes(size))
    pull()
    assert ranges(hub) == expected
    assert files_in(pull.snapshot) == hub.files


@pytest.mark.parametrize("name", [WEIGHTS, "config.json"])
def test_a_wrong_checksum_is_refused(pull, hub, name):
    damaged = hub.files[name][:-1] + b"?"
    hub.faults[name] = [lambda exchange: exchange.answer(200, body=damaged)] * 10

    assert f"{name}: the download does not match its checksum" in pull(status=1)
    assert not (pull.folder / "blobs" / digest(name, hub.files[name])).exists()
    pull.assert_unfinished()


def test_two_pulls_at_once_download_each_file_once(pull, hub):
    for process in [pull.start(), pull.start()]:
        assert process.communicate(timeout=PATIENCE)[0] == f"{pull.snapshot}\n"
    assert sorted(request.name for request in hub.downloads()) == sorted(hub.files)
    assert files_in(pull.snapshot) == hub.files


@pytest.mark.parametrize("is_saved", [False, True])
def test_the_token_reaches_the_hub_and_no_other_host(pull, hub, is_saved):
    hub.token = "hf_secret"
    assert "set HF_TOKEN" in pull(status=1)
    hub.requests.clear()

    if is_saved:
        pull.cache.mkdir(parents=True, exist_ok=True)
        (pull.cache.parent / "token").write_text("hf_secret\r\n")
    assert "hf_secret" not in pull(HF_TOKEN="" if is_saved else "hf_secret")
    assert {(request.host, request.authorization) for request in hub.requests} == {
        ("hub", "Bearer hf_secret"),
        ("storage", None),
    }


def with_a_scale(tensors):
    tensors["_orig_mod.model.layers.1.mlp.up_proj.weight_scale"] = tensors["model.norm.weight"]


@pytest.mark.parametrize(
    ("changes", "options", "words"),
    [
        ({"rope_scaling": {"type": "dynamic"}}, {}, "rope_type 'dynamic' is not supported"),
        ({"quantization_config": {}}, {"shards": 2}, "quantization_config is not supported"),
        ({}, {"edit_tensors": with_a_scale}, "up_proj.weight_scale is not supported"),
        ({}, {"edit_tensors": with_a_scale, "shards": 2}, "up_proj.weight_scale is not supported"),
    ],
)
def test_what_the_daemon_would_refuse_is_not_downloaded(
    pull, hub, tmp_path, changes, options, words
):
    source = make_checkpoint(tmp_path / "source", config=FLAGGED["llama"] | changes, **options)
    hub.files = files_in(source)
    message = pull(status=1)
    assert words in message and "--no-check" in message
    assert not [each for each in hub.downloads() if each.name.endswith(".safetensors")]
    pull.assert_unfinished()

    pull("--no-check")
    assert files_in(pull.snapshot) == hub.files
    assert pull() == ""
    assert words in failed_start("--model", pull.snapshot)


@pytest.mark.parametrize("shards", [1, 2])
@pytest.mark.parametrize("model", ["gemma3", "neox"])
def test_other_families_pass_the_check(pull, hub, tmp_path, model, shards):
    hub.files = files_in(make_checkpoint(tmp_path / "source", config=FLAGGED[model], shards=shards))
    pull()
    assert files_in(pull.snapshot) == hub.files


def test_weights_that_are_no_safetensors_are_not_downloaded(pull, hub):
    hub.files[WEIGHTS] = b"<html>Sign in to the proxy</html>"
    assert f"{WEIGHTS}: this is not a safetensors file" in pull(status=1)
    assert ranges(hub) == []


def test_the_file_that_replaces_tokenizer_json_is_fetched(pull, hub):
    hub.files["tokenizer_config.json"] = b'{"fast_tokenizer_files": ["tokenizer.4.0.0.json"]}'
    hub.files["tokenizer.4.0.0.json"] = hub.files["tokenizer.json"]
    pull()
    assert files_in(pull.snapshot) == hub.files


def test_a_model_without_safetensors_says_how_to_convert_it(pull, hub):
    hub.files["pytorch_model.bin"] = hub.files.pop(WEIGHTS)
    assert "save_pretrained" in pull(status=1)
    assert "pytorch_model.bin" not in [request.name for request in hub.requests]
    pull.assert_unfinished()


@pytest.mark.parametrize(
    "index, reason",
    [
        (
            json.dumps({"weight_map": {"wte.weight": "../../out"}}),
            "not a file in the model's folder",
        ),
        (json.dumps({"weight_map": {"wte.weight": "lost.safetensors"}}), "has no lost.safetensors"),
        ('{"loss": NaN, "weight_map": {"a": "lost.safetensors"}}', "has no lost.safetensors"),
        ("{}", "has no weight_map"),
        ("{", "is not JSON"),
    ],
)
def test_a_broken_index(pull, hub, index, reason):
    del hub.files[WEIGHTS]
    hub.files[INDEX] = index.encode()
    assert reason in pull(status=1)
    pull.assert_unfinished()


@pytest.mark.parametrize("header", ["ETag", "X-Repo-Commit"])
def test_a_header_that_is_no_digest_never_becomes_a_path(pull, hub, header):
    hub.headers[header] = "../" + "a" * 37
    assert header in pull(status=1)
    assert not pull.cache.exists()


def test_mistakes_are_named(pull, hub, tmp_path):
    assert "has no model acme/typo" in pull(model="acme/typo", status=1)
    assert "is not a model id" in pull(model="../tiny", status=2)
    assert "must start with https://" in pull(HF_ENDPOINT="127.0.0.1", status=1)
    (tmp_path / "file").touch()
    assert "cannot create" in pull(HF_HOME=tmp_path / "file", status=1)


def test_a_terminal_gets_a_bar_and_a_log_gets_lines(pull):
    assert "\r" not in pull() + pull("--force")
    assert pull("--force", "--quiet") == ""

    ours, theirs = pty.openpty()
    shown = b""
    with pull.start("--force", stderr=theirs), open(ours, "rb", buffering=0) as terminal:
        os.close(theirs)
        with suppress(OSError):
            while data := terminal.read(4096):
                shown += data
    assert b"\r\x1b[Kmodel.safetensors" in shown
    assert b"% of " in shown


def test_an_embedder_comes_with_its_modules(hub, pull, tmp_path, start_daemon):
    dense = [(8, "Tanh", True)]
    hub.files = files_in(make_embedder(tmp_path / "embedder", layers=1, modules={"dense": dense}))
    pull()
    assert files_in(pull.snapshot) == hub.files
    with start_daemon("--allow-load", pull.cache, env=pull.env).client() as client:
        client.load(MODEL)
        assert client.embed(["a"]).embeddings.shape == (1, 8)


def test_an_embedder_is_refused_for_its_modules_before_its_weights(hub, pull, tmp_path):
    hub.files = files_in(make_embedder(tmp_path / "embedder", layers=1))
    hub.files["1_Pooling/config.json"] = b'{"pooling_mode": "median"}'
    assert "pooling by 'median' is not supported" in pull(status=1)
    pull.assert_unfinished()


@pytest.mark.parametrize(
    ("make", "file", "converter"),
    [
        (make_reranker, WEIGHTS, "AutoModelForSequenceClassification"),
        (make_embedder, WEIGHTS, "SentenceTransformer"),
        (make_embedder, f"2_Dense/{WEIGHTS}", "SentenceTransformer"),
    ],
)
def test_a_pickled_encoder_is_converted_by_its_own_class(
    hub, pull, tmp_path, make, file, converter
):
    options = {"modules": {"dense": [(8, "Tanh", True)]}} if "Dense" in file else {}
    hub.files = files_in(make(tmp_path / "encoder", layers=1, **options))
    del hub.files[file]
    assert converter in pull(status=1)
