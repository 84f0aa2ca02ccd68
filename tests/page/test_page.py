"""The page at /, in Chromium, against a real daemon."""

import http.server
import json
import math
import re
import threading

import pytest
from playwright.sync_api import expect

from tests.support.checkpoints import make_checkpoint
from tests.support.daemon import Daemon
from tests.support.http import HTTP, Http
from tests.support.load import wait_for_idle

TEMPLATE = "{% for m in messages %}{{ m.role[0] }}:{{ m.content }}\n{% endfor %}a:"
CHAT = "**/v1/chat/completions"
MARKUP = "<img src=x onerror=alert(1)><b>bold</b> &amp;"


@pytest.fixture(scope="module")
def chatting(tmp_path_factory):
    folder = make_checkpoint(tmp_path_factory.mktemp("page") / "chatting")
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    return folder


@pytest.fixture(scope="module")
def served(chatting, tiny_checkpoint, device):
    with Daemon("--model", chatting, "--model", tiny_checkpoint, *HTTP, device=device) as daemon:
        yield daemon


def visit(page, daemon, **settings):
    page.goto(Http(daemon).url)
    expect(page.get_by_role("button", name="Send")).to_be_enabled()
    for name, value in settings.items():
        page.locator(f"[name={name}]").fill(str(value))


def type_in(page, text):
    page.get_by_label("Your text").fill(text)
    page.keyboard.press("Enter")


def say(page, text):
    """Waits for the reply's end, and returns the request's fields."""
    with page.expect_request("**/completions") as sent:
        type_in(page, text)
    expect(page.get_by_role("button", name="Send")).to_be_visible()
    return sent.value.post_data_json


def script_reply(page, *parts, end="[DONE]"):
    """Stands in for the daemon's chat. A part is a delta, and its tokens with their bits."""
    events = []
    for delta, tokens in parts:
        listed = [{"token": token, "logprob": -bits * math.log(2)} for token, bits in tokens]
        events.append(json.dumps({"choices": [{"delta": delta, "logprobs": {"content": listed}}]}))
    body = "".join(f"data: {event}\n\n" for event in [*events, end] if event)
    page.route(CHAT, lambda route: route.fulfill(body=body, content_type="text/event-stream"))


def test_a_chat_shows_what_the_daemon_says_and_remembers_it(page, served):
    visit(page, served, temperature=0.5, top_k=20, max_tokens=8, seed=3)
    page.get_by_label("System message").fill("Hm")
    first = say(page, "Hi")
    with Http(served) as web:
        again = web.post("/v1/chat/completions", first | {"stream": False}).result
    answer = again["choices"][0]["message"]["content"]

    assert [first[name] for name in ("temperature", "top_k", "max_tokens", "seed")] == [
        0.5,
        20,
        8,
        3,
    ]
    assert "top_p" not in first
    assert page.locator(".answer").text_content() == answer
    expect(page.locator(".figures")).to_have_text(re.compile("^8 tokens.*reached its limit$"))
    assert [m["content"] for m in say(page, "So")["messages"]] == ["Hm", "Hi", answer, "So"]

    page.get_by_role("button", name="Clear").click()
    assert [m["content"] for m in say(page, "New")["messages"]] == ["Hm", "New"]
    expect(page.locator(".reply")).to_have_count(1)


def test_a_model_without_a_template_completes(page, served):
    visit(page, served, temperature=0, max_tokens=6)
    expect(page.get_by_label("Task").locator("option")).to_have_text(["Chat", "Complete"])
    page.get_by_label("Model").select_option("tiny")
    expect(page.get_by_label("Task").locator("option")).to_have_text(["Complete"])

    fields = say(page, "Once")
    with Http(served) as web:
        choice = web.complete(**fields | {"stream": False}).result["choices"][0]
    bits = -sum(choice["logprobs"]["token_logprobs"]) / 6 / math.log(2)
    assert page.locator(".answer").text_content() == "Once" + choice["text"]
    expect(page.locator(".figures")).to_contain_text(f"{bits:.2f} bits a token")


def test_each_token_is_coloured_by_its_surprisal(page, served):
    visit(page, served)
    script_reply(
        page,
        ({"reasoning_content": "Hm"}, [("<think>", 1), ("Hm", 2)]),
        ({"content": "A cat"}, [("</think>", 1), ("A", 0), (" cat", 4), ("bytes:\\xc3", 5)]),
        ({"content": "é!"}, [("bytes:\\xa9", 6), ("!", 8)]),
    )
    say(page, "Hi")
    tokens = page.locator(".token")
    expect(page.locator(".reasoning")).to_have_text("Hm")
    expect(tokens).to_have_text(["Hm", "A", "cat", "é", "!"])
    assert [float(token.get_attribute("title").split()[0]) for token in tokens.all()] == [
        2,
        0,
        4,
        11,
        8,
    ]

    expect(tokens.nth(2)).to_have_css("background-color", "rgba(255, 150, 40, 0.35)")
    page.get_by_label("Colour the tokens").uncheck()
    expect(tokens.nth(2)).to_have_css("background-color", "rgba(255, 150, 40, 0)")


def test_text_never_becomes_markup(page, start_daemon, chatting):
    name = "<img>"
    visit(page, start_daemon("--model", f"{name}={chatting}", *HTTP))
    parts = [({field: MARKUP}, [(MARKUP, 1)]) for field in ("reasoning_content", "content")]
    script_reply(page, *parts, end=json.dumps({"error": {"message": MARKUP}}))
    say(page, MARKUP)

    expect(page.locator(".message, .reasoning, .answer, #problem")).to_have_text([MARKUP] * 4)
    expect(page.get_by_label("Model")).to_have_text(name)
    expect(page.locator("main img, main b, select img")).to_have_count(0)


@pytest.mark.parametrize("by_key", [False, True])
def test_a_reply_streams_and_can_be_stopped(page, start_daemon, chatting, faults, by_key):
    daemon = start_daemon("--model", chatting, *HTTP, **faults.options)
    visit(page, daemon, temperature=0)
    with faults.step.stalled(6):
        type_in(page, "Hi")
        expect(page.locator(".figures")).to_contain_text("first in")
        expect(page.locator("#calls")).to_have_text("1, 0")
        if by_key:
            page.keyboard.press("Escape")
        else:
            page.get_by_role("button", name="Stop").click()
        expect(page.locator(".figures")).to_contain_text("stopped")
    wait_for_idle(daemon)
    expect(page.locator("#calls")).to_have_text("0, 0")
    assert len(say(page, "So")["messages"]) == 3


def test_a_failure_is_explained_and_loses_no_text(page, start_daemon, chatting):
    daemon = start_daemon("--model", chatting, *HTTP)
    visit(page, daemon)
    long = "word " * 999
    say(page, long)
    expect(page.get_by_role("alert")).to_contain_text("tokens")
    expect(page.get_by_label("Your text")).to_have_value(long)

    script_reply(page, ({"content": "Half"}, []), end=None)
    assert len(say(page, "Hi")["messages"]) == 1
    expect(page.get_by_role("alert")).to_have_text("The connection ended before the reply did.")
    expect(page.locator(".answer")).to_have_text("Half")

    page.unroute(CHAT)
    daemon.stop()
    say(page, "Still there?")
    expect(page.get_by_role("alert")).to_have_text("The daemon does not answer.")
    expect(page.get_by_label("Your text")).to_have_value("Still there?")
    expect(page.locator("#devices")).to_have_text("no answer")


def test_it_asks_for_the_token(page, start_daemon, chatting, tmp_path):
    (tmp_path / "token").write_text("correct-horse\n")
    page.goto(
        Http(start_daemon("--model", chatting, "--token-file", tmp_path / "token", *HTTP)).url
    )
    field = page.get_by_label("Token", exact=True)

    for token, complaints in [("wröng", 0), ("correct-horse", 1)]:
        expect(page.get_by_role("dialog").get_by_role("alert")).to_have_count(complaints)
        expect(field).to_be_focused()
        page.keyboard.type(token)
        page.keyboard.press("Enter")
    expect(page.get_by_label("Model")).to_have_value("chatting")

    page.reload()
    expect(page.get_by_label("Model")).to_have_value("chatting")
    say(page, "Hi")
    expect(page.locator(".figures")).to_contain_text("bits a token")


def test_it_follows_the_models_that_come_and_go(page, start_daemon, chatting):
    daemon = start_daemon("--allow-load", chatting, *HTTP)
    page.goto(Http(daemon).url)
    expect(page.get_by_text("serves no model")).to_be_visible()
    with daemon.client() as client:
        client.load(str(chatting))
    expect(page.get_by_label("Model")).to_have_value("chatting")


def test_the_keyboard_reaches_every_control(page, served):
    visit(page, served, max_tokens=2)
    page.get_by_label("Your text").focus()
    for key in ["a", "Shift+Enter", "b"]:
        page.keyboard.press(key)
    expect(page.get_by_label("Your text")).to_have_value("a\nb")

    controls = page.locator(":is(button, input, select, textarea, #scroller):visible").all()
    controls[0].focus()
    for control in controls:
        expect(control).to_be_focused()
        page.keyboard.press("Tab")
    assert len(controls) > 12


def test_a_narrow_screen_holds_all_of_it(page, served):
    page.set_viewport_size({"width": 320, "height": 568})
    visit(page, served)
    script_reply(page, ({"content": "x" * 300 + "\n" * 40 + "end"}, []))
    say(page, "y" * 99)

    assert page.evaluate("scroller.scrollWidth <= 320 && document.body.scrollWidth <= 320")
    for part in ["#model", "#task", "#send", ".figures"]:
        expect(page.locator(part)).to_be_in_viewport(ratio=1)
    expect(page.get_by_label("Temperature")).to_be_hidden()
    page.get_by_role("button", name="Settings").press("Enter")
    page.get_by_label("Top p").fill("7")
    page.keyboard.press("Escape")

    type_in(page, "Hi")
    expect(page.get_by_label("Top p")).to_be_focused()


class Blank(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()


def test_another_page_may_call_only_if_its_origin_is_allowed(page, served, start_daemon, chatting):
    call = """url => fetch(url + "/v1/completions", {
        method: "POST",
        headers: {"Authorization": "Bearer unused", "Content-Type": "application/json"},
        body: '{"prompt": "a"}',
    }).then(response => response.json()).then(reply => reply.object, () => "blocked")"""

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Blank) as site:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        origin = f"http://127.0.0.1:{site.server_port}"
        page.goto(origin)
        site.shutdown()
    allowing = start_daemon("--model", chatting, "--allow-origin", origin, *HTTP)

    assert page.evaluate(call, Http(allowing).url) == "text_completion"
    assert page.evaluate(call, Http(served).url) == "blocked"
    served.wait_for_log(f"'{origin}' may not use this daemon; name it with --allow-origin")
