"""Which web pages may use the HTTP routes, and the files of the built-in one."""

import re
import socket

import pytest

from tests.support.daemon import ROOT, Daemon, failed_start
from tests.support.http import HTTP, Http, read_to_end

APP = "http://localhost:3000"
BEARER = {"Authorization": "Bearer correct-horse"}
ASKING = {
    "Access-Control-Request-Method": "POST",
    "Access-Control-Request-Headers": "authorization,x-stainless-os",
}
COMPLETION = ("POST", "/v1/completions", {"prompt": "a", "max_tokens": 2, "stream": True})


def from_site(origin):
    return {"Origin": origin, "Sec-Fetch-Site": "cross-site"}


@pytest.fixture(scope="module")
def token_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("origins") / "token"
    path.write_text("correct-horse\n")
    return path


@pytest.fixture(scope="module")
def guarded(tiny_checkpoint, token_file, device):
    origins = [f"{APP}/", "HTTPS://App.Example:443", "app://notes", "http://[::1]:8080"]
    flags = ["--model", tiny_checkpoint, "--token-file", token_file, *HTTP]
    env = {"TENSORD_ALLOW_ORIGIN": ", ".join(origins)}
    with Daemon(*flags, env=env, device=device) as daemon, Http(daemon) as web:
        yield web


@pytest.mark.parametrize("origin", [APP, "https://app.example", "app://notes", "http://[::1]:8080"])
def test_an_allowed_origin_can_read_replies_and_errors(guarded, origin):
    replies = [
        guarded.request(*COMPLETION, from_site(origin) | BEARER),
        guarded.request(*COMPLETION, from_site(origin)),
        guarded.get("/unknown", from_site(origin) | BEARER),
    ]
    assert [reply.status for reply in replies] == [200, 401, 404]
    for reply in replies:
        assert reply.headers["Access-Control-Allow-Origin"] == origin
        assert reply.headers["Vary"] == "Origin"


def test_a_preflight_needs_no_token_and_tells_nothing_of_the_routes(guarded):
    for path in ["/v1/completions", "/unknown"]:
        reply = guarded.request("OPTIONS", path, None, from_site(APP) | ASKING)
        assert reply.result == {}
        assert reply.headers["Access-Control-Allow-Origin"] == APP
        assert "POST" in reply.headers["Access-Control-Allow-Methods"]
        assert reply.headers["Access-Control-Allow-Headers"] == "authorization,x-stainless-os"
    assert guarded.request(*COMPLETION, from_site(APP) | ASKING).status == 401


@pytest.mark.parametrize(
    "origin",
    [f"{APP}0", "http://localhost", "http://app.example", "https://app.example.org", "null"],
)
def test_another_origin_is_told_of_the_flag(guarded, origin):
    for request in [COMPLETION, ("OPTIONS", "/v1/completions", None)]:
        refusal = guarded.request(*request, from_site(origin) | ASKING | BEARER)
        assert refusal.status == 403
        assert re.search(f"'{re.escape(origin)}'.*--allow-origin", refusal.failure[2])
        assert "Access-Control-Allow-Origin" not in refusal.headers


def test_any_origin_can_be_allowed_only_with_a_token(start_daemon, token_file):
    assert "--token-file" in failed_start("--allow-origin", "*", *HTTP)
    with Http(start_daemon("--allow-origin", "*", "--token-file", token_file, *HTTP)) as web:
        reply = web.get("/v1/models", from_site("https://site.example") | BEARER)
        assert (reply.status, reply.headers["Access-Control-Allow-Origin"]) == (200, "*")


@pytest.mark.parametrize(
    "value", ["localhost:3000", f"{APP}/chat", "https://*.example", "http://", "null"]
)
def test_what_is_no_origin_is_refused_at_the_start(value):
    assert re.search(f"--allow-origin.*'{re.escape(value)}'", failed_start("--allow-origin", value))


def test_the_daemons_own_origin_needs_no_flag(web, guarded):
    own = {"Origin": web.url, "Sec-Fetch-Site": "same-origin"}
    assert web.request(*COMPLETION, own).status == 200
    assert web.request(*COMPLETION, own | {"Sec-Fetch-Site": "cross-site"}).status == 403

    # Without a token, a name could be a stranger's that resolves to this machine.
    named = {"Origin": "https://gpu.example", "Host": "gpu.example"}
    assert web.request(*COMPLETION, named).status == 403
    assert guarded.request(*COMPLETION, named | BEARER).status == 200


def test_a_name_is_refused_behind_a_proxy_to_a_unix_socket(start_daemon, tmp_path):
    start_daemon("--http", f"unix:{tmp_path}/s")
    for headers, status in [("", b"200"), ("Origin: http://rebound.example\r\n", b"403")]:
        with socket.socket(socket.AF_UNIX) as proxy:
            proxy.connect(f"{tmp_path}/s")
            proxy.sendall(
                f"GET /metrics HTTP/1.0\r\nHost: rebound.example\r\n{headers}\r\n".encode()
            )
            assert read_to_end(proxy).split()[1] == status


def test_another_site_may_link_to_the_page_and_nothing_else(web):
    link = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}
    assert web.get("/", link).status == 200
    assert web.get("/", link | {"Sec-Fetch-Dest": "iframe"}).status == 403
    assert "--allow-origin" in web.get("/metrics", link).failure[2]


def test_the_page_needs_no_token_and_has_all_of_its_files(guarded):
    folder = ROOT / "server/http/page"
    files = {f"/page/{path.name}": path for path in folder.iterdir() if path.stem != "page"}
    files["/"] = files.pop("/page/index.html")

    for url, path in files.items():
        reply = guarded.get(url)
        assert (reply.status, reply.body) == (200, path.read_bytes())
        assert reply.headers["Content-Security-Policy"].startswith("default-src 'none';")
    assert guarded.get("/page/page.c", BEARER).status == 404
