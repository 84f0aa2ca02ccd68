"""tensorctl generate, tokenize and info."""

import json
import os
import pty
import re
import signal
import subprocess
from pathlib import Path

import pytest

from tests.support.corpus import start
from tests.support.daemon import BUILD, PATIENCE, environment, wait_until
from tests.support.mock_daemon import GENERATION, HANG_UP, MockDaemon, chunk, endless


def tensorctl(*args, address=None, input=b"", status=0, env=None, **streams):
    """Returns what it printed on stdout and on stderr."""
    done = subprocess.run(
        [BUILD / "tensorctl", *args],
        env=environment(({"TENSORD_ADDRESS": address} if address else {}) | (env or {})),
        timeout=PATIENCE,
        **({} if "stdin" in streams else {"input": input}),
        **({"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams),
    )
    messages = done.stderr.decode(errors="replace")
    assert done.returncode == status and "Sanitizer" not in messages, messages
    return (done.stdout or b"").decode(), messages


@pytest.fixture
def run(daemon):
    return lambda *args, **options: tensorctl(*args, **{"address": daemon.address, **options})


def arguments_sent(*args, **options):
    with MockDaemon(lambda id, *_: [[1, id, None, GENERATION]]) as peer:
        tensorctl(*args, address=peer.address, **options)
    ((_, _, sent),) = peer.received
    return sent


@pytest.mark.parametrize("flags", [[], ["--no-stream"]])
def test_generate_prints_the_text_and_then_the_speed(run, client, flags):
    expected = client.generate("The cat", seed=5, max_tokens=30, ignore_eos=True)
    output, messages = run("generate", "The cat", "--seed=5", "-n", "30", "--ignore-eos", *flags)

    assert output == expected.text + "\n"
    assert re.fullmatch(r"30 tokens in [\d.]+ s: [\d.]+ tokens/s \(.*length, seed 5\)\n", messages)


def test_echo_and_quiet(run, client):
    expected = client.generate("-The", temperature=0).text
    assert run("generate", "-q", "--echo", "-t0", "--", "-The") == (f"-The{expected}\n", "")


def test_log_probabilities_come_as_json(run, client):
    expected = client.call("generate", prompt="The", seed=1, max_tokens=4, logprobs=True)
    printed = json.loads(run("generate", "The", "-s1", "-n4", "--logprobs")[0])
    assert printed == expected | {"logprobs": pytest.approx(expected["logprobs"], rel=1e-8)}


def test_every_argument_of_generate_has_a_flag(client):
    flags = (
        "--model m --max-tokens 0 --temperature 0.5 --top-k 3 --top-p 0.25 --min-p 0.125 "
        "--repetition-penalty 1.5 --frequency-penalty -1 --presence-penalty 2 --seed 0 "
        "--logit-bias 7=-inf --logit-bias 8=1.5 --stop a --stop b --ignore-eos --truncate left "
        "--logprobs --top-logprobs 2 --no-special --timeout-ms 900 --cache-salt ann "
        "--no-add-special-tokens --stop-token-ids 3,4 --stop-token-ids 5 --min-tokens 6 "
        "--include-stop-str-in-output --no-skip-special-tokens"
    )
    flags += " --json-schema {} --regex r --choice c"
    sent = arguments_sent("generate", "The", *flags.split())
    assert sent == {
        "model": "m",
        "prompt": "The",
        "max_tokens": 0,
        "temperature": 0.5,
        "top_k": 3,
        "top_p": 0.25,
        "min_p": 0.125,
        "repetition_penalty": 1.5,
        "frequency_penalty": -1,
        "presence_penalty": 2,
        "seed": 0,
        "logit_bias": [[7, float("-inf")], [8, 1.5]],
        "stop": ["a", "b"],
        "stop_token_ids": [3, 4, 5],
        "min_tokens": 6,
        "include_stop_str_in_output": True,
        "skip_special_tokens": False,
        "ignore_eos": True,
        "json_schema": "{}",
        "regex": "r",
        "choice": ["c"],
        "truncate": "left",
        "logprobs": True,
        "top_logprobs": 2,
        "special": False,
        "timeout_ms": 900,
        "cache_salt": "ann",
        "add_special_tokens": False,
    }
    assert arguments_sent("generate", "The") == {"prompt": "The", "stream": True}
    (described,) = [each for each in client.describe()["methods"] if each["name"] == "generate"]
    assert {each["name"] for each in described["params"]} == {*sent, "stream", "steering"}


@pytest.mark.parametrize(
    "content",
    [
        "één\n\0🙂".encode(),
        "één\n\0🙂\n".encode(),
        "één\r\0🙂\r".encode(),
        "één\r\n\0🙂\r\n".encode("utf-8-sig"),
        "\ufefféén\r\n\0🙂\r\n".encode("utf-16-le"),
        "\ufefféén\n\0🙂".encode("utf-16-be"),
    ],
)
def test_a_prompt_as_people_save_it(tmp_path, content):
    (tmp_path / "prompt").write_bytes(content)
    assert arguments_sent("generate", "--file", tmp_path / "prompt")["prompt"] == "één\n\0🙂"
    assert arguments_sent("generate", input=content)["prompt"] == "één\n\0🙂"


def test_prompts_that_stay_as_they_are():
    assert arguments_sent("generate", "a\r\n")["prompt"] == "a\r\n"
    assert arguments_sent("generate", "--raw", "-", input=b"a\r\n")["prompt"] == "a\r\n"
    assert arguments_sent("generate", "", input=b"unread")["prompt"] == ""
    assert arguments_sent("generate", "--ids", input=b"[4, 5]\n6")["prompt"] == [4, 5, 6]
    assert arguments_sent("tokenize", input=b"\xef\xbb\xbfa\r\n") == {"text": "a\r\n"}


def test_tokenize(run, client):
    text = "y is ? 한국어<|endoftext|>\n" * 5000
    expected = client.call("tokenize", text=text)

    assert run("tokenize", input=text.encode())[0] == " ".join(map(str, expected["tokens"])) + "\n"
    assert run("tokenize", "--count", input=text.encode())[0] == f"{len(expected['tokens'])}\n"
    assert json.loads(run("tokenize", "--json", input=text.encode())[0]) == expected
    assert run("tokenize", "-c", "<|endoftext|>")[0] == "1\n"
    assert run("tokenize", "-c", "--no-special", "<|endoftext|>")[0] != "1\n"
    assert run("tokenize", "")[0] == "\n"


def test_info(run, client, daemon):
    output, _ = run("info")
    assert output.startswith(f"address: {daemon.address}\nversion: {client.info().version}\n")
    assert "\nmodels:\n  - name: tiny\n    source: " in output
    assert output.count("\n") < 24 and "\n    tasks: generate, " in output
    assert "\n  max_message_size: 1 GiB\n" in run("info", "--all")[0]
    assert json.loads(run("info", "--json")[0])["models"] == client.info().models


def test_the_default_address_and_the_token(start_daemon, tmp_path):
    (tmp_path / "token").write_bytes(b"\xef\xbb\xbf secret\r\n")
    (tmp_path / "wrong").write_text("guess")
    guarded = start_daemon("--token-file", tmp_path / "token", "--listen", "tcp:127.0.0.1:0")
    env = {"XDG_RUNTIME_DIR": str(guarded.path.parent)}

    assert "--token-file" in tensorctl("info", env=env, status=1)[1]
    env["TENSORD_TOKEN_FILE"] = str(tmp_path / "token")
    assert guarded.address in tensorctl("info", env=env)[0]
    assert "tcp:127.0.0.1" in tensorctl("info", "--address", guarded.addresses[-1], env=env)[0]
    assert "token" in tensorctl("info", "--token-file", tmp_path / "wrong", env=env, status=1)[1]
    assert "cannot read" in tensorctl("info", "--token-file", tmp_path, env=env, status=1)[1]


def test_a_daemon_that_was_only_just_started(daemon):
    late = daemon.path.with_name("late.sock")

    def connects_after_a_pause():
        """False if this machine was too busy to make the socket within its half second."""
        late.unlink(missing_ok=True)
        with start(f"unix:{late}", "info") as process:
            stat = Path(f"/proc/{process.pid}/stat")
            wait_until(lambda: stat.read_text().rpartition(") ")[2][0] in "SZ")
            late.symlink_to(daemon.path)
            return b"version: " in process.communicate(timeout=PATIENCE)[0]

    wait_until(connects_after_a_pause)


def test_no_daemon(daemon):
    _, messages = tensorctl("generate", "The", address=f"{daemon.address}.absent", status=1)
    assert f"no daemon answers at {daemon.address}.absent" in messages
    assert "Start one with: tensord --model" in messages


@pytest.mark.parametrize(
    "args, status, reason",
    [
        ([], 2, "Usage: tensorctl COMMAND"),
        (["generat"], 2, "'generat' is not a command"),
        (["pull"], 2, "needs a model id"),
        (["info", "now"], 2, "takes no argument"),
        (["generate", "two", "words"], 2, "in quotes"),
        (["generate", "--colour"], 2, "no option --colour"),
        (["generate", "-z"], 2, "no option -z"),
        (["generate", "--top-k"], 2, "--top-k needs a value"),
        (["generate", "--json=1"], 2, "--json takes no value"),
        (["generate", "-n", "-1"], 2, "--max-tokens takes a whole number"),
        (["generate", "-t", "0,7"], 2, "--temperature takes a number"),
        (["generate", "--logit-bias", "7"], 2, "ID=VALUE"),
        (["generate", "--ids", "1 two"], 2, "'two' is not a token id"),
        (["generate", "--ids", "4294967297"], 2, "is not a token id"),
        (["generate", "a", "-f", "b"], 2, "not both"),
        (["generate", "-f", "/absent"], 2, "cannot read /absent"),
        (["tokenize", "-f", "/"], 2, "Is a directory"),
        (["tokenize", b"ok\ncaf\xe9"], 2, "line 2 has the byte 0xE9"),
        (["info", "-a", "socket"], 1, "is not an address"),
        (["generate", "--echo", "a", "--top-p", "2"], 1, "top_p"),
        (["generate", "a", "--model", "absent"], 1, "absent"),
    ],
)
def test_mistakes_are_named(run, args, status, reason):
    output, messages = run(*args, status=status)
    assert (output, reason in messages) == ("", True), messages


@pytest.mark.parametrize("command", ["pull", "chat", "generate", "tokenize", "info"])
def test_help(command):
    assert command in tensorctl("--help")[0]
    output, _ = tensorctl(command, "--help")
    assert output.startswith(f"Usage: tensorctl {command} ")
    assert output == tensorctl("help", command)[0]
    assert max(map(len, output.splitlines())) <= 100


def test_text_appears_as_it_comes_and_ctrl_c_cancels():
    with MockDaemon(endless) as peer:
        command = [BUILD / "tensorctl", "generate", "--address", peer.address, "The"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment()) as process:
            assert process.stdout.read(1) == b"a"
            process.send_signal(signal.SIGINT)
            assert (process.stdout.read(), process.wait()) == (b"\n", 130)
    assert [method for _, method, _ in peer.received] == ["generate", "cancel"]


def test_a_daemon_that_dies_fails_the_command():
    with MockDaemon(lambda id, *_: [chunk(id, "a", 1), HANG_UP]) as peer:
        output, messages = tensorctl("generate", "The", address=peer.address, status=1)
    assert (output, "closed the connection" in messages) == ("a\n", True)


@pytest.mark.parametrize("args", [["generate", "The"], ["tokenize", "The"], ["info"]])
def test_a_full_disk_fails_the_command(run, args):
    with open("/dev/full", "w") as full:
        assert "cannot write the output" in run(*args, stdout=full, status=1)[1]


def test_on_a_terminal(run):
    def script(id, *_):
        return [chunk(id, "\x1b[2J\x9b\té", 1), [1, id, None, GENERATION]]

    ours, theirs = pty.openpty()
    assert "give the text as an argument" in run("generate", stdin=theirs, status=2)[1]
    with MockDaemon(script) as peer:
        tensorctl("generate", "The", address=peer.address, stdout=theirs)
    assert os.read(ours, 100).decode().rstrip() == "\ufffd[2J\ufffd\té"
    os.close(ours)
    os.close(theirs)
