"""The packages that `make deb` built, installed by dpkg into a folder outside the checkout."""

import json
import os
import re
import shlex
import subprocess

import pytest

from tests.deploy.answers import ANSWER, QUESTION, TEXTS, assert_vectors_of_texts
from tests.support.c_programs import output_of
from tests.support.daemon import BUILD, ROOT
from tests.support.http import HTTP, Http
from tests.support.installing import unit_settings
from tests.support.published import GPT2, find_model
from tests.support.system import in_namespace, require

GREEDY = json.loads((ROOT / "tests/real/recorded.json").read_text())["greedy"]


@pytest.fixture(scope="module")
def packages():
    found = {path.name.split("_")[0]: path for path in (BUILD / "deb").glob("*.deb")}
    assert set(found) == {"tensord", "libtensord0", "libtensord-dev"}, "run make deb first"
    return found


def dpkg(root, *args):
    """Runs the packages' scripts too. An empty /run keeps them from the machine's own systemd."""
    (root / "var/lib/dpkg").mkdir(parents=True, exist_ok=True)
    output_of(
        *in_namespace(run=root / "run"),
        *["dpkg", f"--root={root}", f"--log={root}/log", "--force-script-chrootless"],
        *["--force-depends", *args],
        PATH=f"{os.environ['PATH']}:/usr/sbin:/sbin",
    )


@pytest.fixture(scope="module")
def root(packages, tmp_path_factory):
    folder = tmp_path_factory.mktemp("root")
    dpkg(folder, "--install", *packages.values())
    return folder


def test_installing_makes_the_user_and_enables_only_the_socket(root):
    assert re.search(r"^tensord:.*/nologin$", (root / "etc/passwd").read_text(), re.MULTILINE)
    enabled = root.glob("etc/systemd/system/*.wants/*")
    assert [link.name for link in enabled] == ["tensord.socket"]


def test_an_upgrade_keeps_the_settings_and_a_purge_the_models(packages, tmp_path):
    config, weights = tmp_path / "etc/tensord/tensord.conf", tmp_path / "var/lib/tensord/weights"
    dpkg(tmp_path, "--install", packages["tensord"])
    config.write_text("model = mine\n")
    weights.parent.mkdir()
    weights.touch()

    dpkg(tmp_path, "--install", packages["tensord"])
    assert config.read_text() == "model = mine\n"

    dpkg(tmp_path, "--purge", "tensord")
    assert weights.exists()
    assert not config.exists() and not (tmp_path / "usr/bin/tensord").exists()


def test_apt_can_meet_what_they_need(packages):
    flags = ["--simulate", "--reinstall", "--allow-downgrades"]
    plan = output_of("apt-get", *flags, "install", *packages.values())
    assert set(re.findall(r"^Inst (\S+)", plan, re.MULTILINE)) >= set(packages)


def test_lintian_finds_no_error(packages):
    require("lintian")
    done = subprocess.run(
        ["lintian", "--fail-on=error", *packages.values()], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    # The one warning is true: the source has no copyright notice.
    assert {line.split()[2] for line in done.stdout.splitlines()} <= {
        "copyright-without-copyright-notice"
    }


@pytest.fixture
def serve(root, tmp_path, start_daemon):
    """Starts the unit's command, with more lines in its config file."""
    (unit,) = root.glob("**/systemd/system/tensord.service")
    program, flag, config, *_ = shlex.split(unit_settings(unit)["ExecStart"][0])

    def start(*lines):
        edited = tmp_path / "tensord.conf"
        edited.write_text((root / config[1:]).read_text() + "\n".join(lines))
        return start_daemon(flag, edited, *HTTP, program=root / program[1:])

    return start


def test_it_serves_gpt2_by_the_units_command(root, serve):
    daemon = serve(f"model = {find_model(GPT2)}", "dtype = f32")

    for prompt, tokens in GREEDY.items():
        answer = output_of(
            *[root / "usr/bin/tensorctl", "generate", prompt, "-t0", "-n40", "--json"],
            TENSORD_ADDRESS=daemon.address,
        )
        assert json.loads(answer)["tokens"] == tokens


def test_it_chats_and_embeds_by_the_units_command(root, serve, real_models, tmp_path):
    daemon = serve(*(f"model = {model}" for model in real_models))
    (tmp_path / "texts.txt").write_text("\n".join(TEXTS))

    def tensorctl(*arguments):
        return output_of(root / "usr/bin/tensorctl", *arguments, TENSORD_ADDRESS=daemon.address)

    assert tensorctl("chat", QUESTION, "-t0") == f"{ANSWER}\n"
    lines = tensorctl("embed", tmp_path / "texts.txt").splitlines()
    assert_vectors_of_texts([json.loads(line)["embedding"] for line in lines])

    with Http(daemon) as http:
        request = {"messages": [{"role": "user", "content": QUESTION}], "temperature": 0}
        (choice,) = http.post("/v1/chat/completions", request).result["choices"]
        assert choice["message"]["content"] == ANSWER
        found = http.post("/v1/embeddings", {"input": TEXTS}).result["data"]
        assert_vectors_of_texts([each["embedding"] for each in found])


def test_a_program_builds_against_the_library(root, tmp_path, daemon):
    (library,) = root.glob("usr/lib/*/libtensord.so.0")
    flags = output_of(
        *["pkg-config", "--cflags", "--libs", "tensord"],
        PKG_CONFIG_LIBDIR=str(library.parent / "pkgconfig"),
        PKG_CONFIG_SYSROOT_DIR=str(root),
    )
    output_of("cc", ROOT / "examples/softmax.c", *flags.split(), "-o", tmp_path / "softmax")

    printed = output_of(
        tmp_path / "softmax", TENSORD_ADDRESS=daemon.address, LD_LIBRARY_PATH=str(library.parent)
    )
    assert printed == "0.3775 0.6225\n"


def test_it_declares_its_settings_and_what_it_needs(packages):
    package = packages["tensord"]
    assert output_of("dpkg-deb", "--info", package, "conffiles") == "/etc/tensord/tensord.conf\n"

    needs = output_of("dpkg-deb", "--field", package, "Depends")
    for name in ["ca-certificates", "libcurl4", "libuv1", "systemd-standalone-sysusers"]:
        assert name in needs


@pytest.mark.parametrize(
    "package, path",
    [
        ("tensord", "usr/bin/tensord"),
        ("tensord", "usr/bin/tensorctl"),
        ("libtensord0", "usr/lib/*/libtensord.so.0"),
    ],
)
def test_it_depends_on_each_library_that_it_links(packages, root, package, path):
    needs = re.split(r"[ ,\n]+", output_of("dpkg-deb", "--field", packages[package], "Depends"))
    (program,) = root.glob(path)
    linked = re.findall(r"Shared library: \[(.*)\]", output_of("readelf", "--dynamic", program))

    assert len(linked) > 2
    for library in linked:
        owners = re.findall(r"^[^:\n]+", output_of("dpkg-query", "--search", f"*/{library}"), re.M)
        assert set(owners) & set(needs), library


def test_an_upgrade_restarts_the_daemon_and_no_socket(packages):
    script = output_of("dpkg-deb", "--info", packages["tensord"], "postinst")
    invoked = [line.split()[1:3] for line in script.splitlines() if "deb-systemd-invoke" in line]
    assert invoked == [["start", "'tensord.socket'"], ["try-restart", "'tensord.service'"]]
    assert script.index("systemd-sysusers") < script.index("deb-systemd-invoke")
