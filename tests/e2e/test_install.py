"""`make install`, and the units and manuals that it installs. tests/deploy has the slower tests."""

import re
import shlex
import stat
import subprocess

import pytest

import tensord
from tests.support.c_programs import output_of
from tests.support.daemon import BUILD
from tests.support.installing import install, make, unit_settings
from tests.support.system import require


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    return install(tmp_path_factory.mktemp("prefix"))


@pytest.fixture
def units(prefix):
    return prefix / "lib/systemd/system"


def flags_in_help(*command):
    flags = re.findall(r"^ +(?:-\w, )?--([\w-]+)", output_of(*command, "--help"), re.MULTILINE)
    assert flags
    return flags


def test_every_user_can_read_it_whatever_the_umask(prefix):
    modes = {stat.filemode(path.stat().st_mode) for path in prefix.rglob("*")}
    assert modes == {"drwxr-xr-x", "-rwxr-xr-x", "-rw-r--r--"}
    assert output_of(prefix / "bin/tensord", "--version") == f"tensord {tensord.__version__}\n"


def test_the_library_is_found_by_its_soname_and_by_pkg_config(prefix):
    require("readelf", "pkg-config")
    assert "soname: [libtensord.so.0]" in output_of("readelf", "-d", prefix / "lib/libtensord.so")
    assert (prefix / "lib/libtensord.so.0").exists()

    flags = output_of("pkg-config", "--cflags", "--libs", prefix / "lib/pkgconfig/tensord.pc")
    assert flags.split() == [f"-I{prefix}/include", f"-L{prefix}/lib", "-ltensord"]


def test_destdir_stays_out_of_the_files_and_the_settings_are_never_lost(tmp_path):
    stage = tmp_path / "a stage"
    config = stage / "etc/tensord/tensord.conf"
    config.parent.mkdir(parents=True)
    config.write_text("model = mine\n")

    root = install("/usr/local", stage)
    command = unit_settings(root / "lib/systemd/system/tensord.service")["ExecStart"]
    assert command == ["/usr/local/bin/tensord --config /etc/tensord/tensord.conf --device cuda"]
    assert "libdir=/usr/local/lib\n" in (root / "lib/pkgconfig/tensord.pc").read_text()

    assert make("uninstall", f"DESTDIR={stage}").returncode == 0
    assert [path for path in stage.rglob("*") if not path.is_dir()] == [config]
    assert config.read_text() == "model = mine\n"


@pytest.mark.parametrize("bad", ["relative", "/a b"])
def test_a_prefix_that_a_unit_cannot_hold_is_refused(tmp_path, bad):
    done = make("install", f"PREFIX={bad}", f"DESTDIR={tmp_path}/")
    assert done.returncode != 0 and f"'{bad}' cannot be installed into" in done.stderr
    assert list(tmp_path.iterdir()) == []


def test_the_manuals_have_every_flag_of_the_daemon(prefix):
    page = (prefix / "share/man/man8/tensord.8").read_text().replace(r"\-", "-")
    keys_page = (prefix / "share/man/man5/tensord.conf.5").read_text()
    config = (prefix / "etc/tensord/tensord.conf").read_text()

    for flag in flags_in_help(BUILD / "tensord"):
        assert f".TP\n\\fB--{flag}\\fR" in page
        if flag not in ("config", "help", "version"):
            assert f".TP\n\\fB{flag.replace('-', '_')}\\fR = " in keys_page
            assert f"\n#{flag.replace('-', '_')} = " in config


def test_the_manual_has_every_command_and_its_flags(prefix):
    page = (prefix / "share/man/man1/tensorctl.1").read_text().replace(r"\-", "-")
    sections = dict(section.split("\n", 1) for section in page.split("\n.SS ")[1:])
    listed = output_of(BUILD / "tensorctl", "--help").split("Commands:\n")[1].split("\n\n")[0]

    assert list(sections) == [line.split()[0] for line in listed.splitlines()]
    for command, section in sections.items():
        assert re.findall(r"^\.TP\n.*?\\fB--([\w-]+)", section, re.MULTILINE) == flags_in_help(
            BUILD / "tensorctl", command
        )


def test_the_sample_config_shows_the_real_defaults(prefix, tmp_path, start_daemon):
    sample = prefix / "etc/tensord/tensord.conf"
    text, count = re.subn(r"(?m)^#(\w+ = [a-z0-9])", r"\1", sample.read_text())
    (tmp_path / "explicit.conf").write_text(text)

    with (
        start_daemon("--config", sample, device="cpu").client() as default,
        start_daemon("--config", tmp_path / "explicit.conf", device="cpu").client() as explicit,
    ):
        assert count > len(default.info().limits)
        assert explicit.info().limits == default.info().limits


def test_the_unit_gives_the_driver_a_cache_for_kernels(units):
    unit = unit_settings(units / "tensord.service")
    variables = dict(each.split("=") for each in unit["Environment"])
    assert [variables["CUDA_CACHE_PATH"]] == [f"%C/{name}" for name in unit["CacheDirectory"]]
    assert (BUILD / "tensord").stat().st_size < int(variables["CUDA_CACHE_MAXSIZE"]) <= 4 << 30


def test_the_units_reload_takes_a_new_token(units, start_daemon, tmp_path):
    (command,) = unit_settings(units / "tensord.service")["ExecReload"]
    (tmp_path / "token").write_text("the first token")
    daemon = start_daemon("--token-file", tmp_path / "token")

    (tmp_path / "token").write_text("the second token")
    output_of(*shlex.split(command), MAINPID=str(daemon.process.pid))
    daemon.wait_for_log("reload: finished")
    with daemon.client(token="the second token") as client:
        assert client.ping() == "pong"


def test_the_unit_waits_for_the_drain(units, client):
    (timeout,) = unit_settings(units / "tensord.service")["TimeoutStopSec"]
    assert int(timeout) * 1000 > client.info().limits["drain_timeout_ms"] + 11_000


def test_the_unit_names_the_installed_files(prefix, units):
    (command,) = unit_settings(units / "tensord.service")["ExecStart"]
    assert shlex.split(command) == [
        *[f"{prefix}/bin/tensord", "--config", f"{prefix}/etc/tensord/tensord.conf"],
        *["--device", "cuda"],
    ]


def test_systemd_finds_no_fault_in_the_units(units):
    require("systemd-analyze")
    command = ["systemd-analyze", "verify", "--recursive-errors=no", "--man=no", *units.iterdir()]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout + done.stderr) == (0, "")


def test_the_service_is_hardened(units):
    require("systemd-analyze")
    report = output_of("systemd-analyze", "security", "--offline=true", units / "tensord.service")
    assert float(re.search(r"exposure level for tensord.service: ([\d.]+)", report)[1]) <= 2.5
