"""The review pages: the real command, in headless Chromium."""

import json
import re
import select
import shutil
import socket
import socketserver
import subprocess
import threading
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright
from project_fixture import NIGHTSIFT_EXECUTABLE, ProjectFixture

from flows.web.review_server import ReviewSession, make_app
from pipeline.reporting.review import EVENTS_PER_PAGE
from pipeline.tables.reader import list_top_events
from storage.store.layout import Store

pytestmark = pytest.mark.slow

MARKUP = "<img src=x onerror=alert(1)>"
OFFLINE_FLAGS = (
    "--disable-quic --disable-background-networking --disable-component-update --disable-sync"
)
expect.set_options(timeout=60_000)


@contextmanager
def start_server(project):
    command = [NIGHTSIFT_EXECUTABLE, "review", "--store", project.store, "--port", "0", "--json"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, text=True, **pipes) as server:
        try:
            server.url = re.search(r"http://\S+", server.stderr.readline())[0]
            server.origin, server.token = server.url.split("?token=")
            yield server
        finally:
            server.terminate()


@contextmanager
def forward_port(url):
    """Yield a local port that is relayed to the port of `url`, as `ssh -L` does."""

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", urlsplit(url).port)) as upstream:
                peers = {self.request: upstream, upstream: self.request}
                with suppress(OSError):
                    while data := (source := select.select([*peers], [], [])[0][0]).recv(1 << 16):
                        peers[source].sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()


@pytest.fixture(scope="module")
def served_project(tmp_path_factory, tiny_xclip):
    """A page of events and two more. No browser plays the second camera's codec."""
    project = ProjectFixture(tmp_path_factory.mktemp("review"), tiny_xclip, scorers=["text"])
    project.add(
        *(f"gate/2026-03-01_10-{minute:02}-00.mp4" for minute in range(EVENTS_PER_PAGE)), frames=8
    )
    project.add(*(f"{MARKUP}/2026-03-0{day}_10-00-00.avi" for day in (2, 3)), codec="mpeg4")
    project.run()
    with start_server(project) as server:
        project.url, project.origin, project.token = (server.url, server.origin, server.token)
        yield project


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or pytest.skip("needs chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE_FLAGS.split())


@pytest.fixture
def page(browser, served_project):
    headers, origin = {"X-Token": served_project.token}, served_project.origin
    for event in list_top_events(served_project.get_context(), None, 0).events:
        if event["verdict"]:  # of an earlier test
            body = {"verdict": None, "end_s": event["end_s"], "shown": []}
            httpx.put(f"{origin}events/{event['event_id']}/verdict", json=body, headers=headers)
    page, errors = browser.new_page(), []
    page.on("pageerror", lambda error: errors.append(error))
    page.on(
        "request",
        lambda r: r.url.startswith((served_project.origin, "data:")) or errors.append(r.url),
    )
    page.goto(served_project.url)
    yield page
    page.close()
    assert not errors


def list_verdicts(project):
    return [event["verdict"] for event in list_top_events(project.get_context(), None, 0).events]


def build_mark_request(url):
    """Return the token header, the URL of the page's first event, and a verdict body for it."""
    html = httpx.get(url).text
    token = re.search(r'name="token" content="([^"]+)', html)[1]
    event, end_s = re.search(r'class="card" id="(\w+)".*?data-end="([\d.]+)', html).groups()
    body = {"verdict": "true", "end_s": end_s, "shown": [event]}
    return {"X-Token": token}, f"{url.partition('?')[0]}events/{event}", body


def test_keys_mark_withdraw_and_advance_page(page, served_project):
    page.goto(f"{served_project.url}&verdict=unmarked")
    cards = page.locator(".card")
    with Store(served_project.store).acquire_lock(on_wait=pytest.fail):
        for key in "tftku":
            page.keyboard.press(key)
        page.keyboard.press("j")
        expect(cards.nth(3)).to_have_attribute("aria-current", "true")
    assert list_verdicts(served_project)[:4] == ["true", "false", None, None]
    expect(cards.nth(1)).to_have_attribute("data-verdict", "false")

    cards.last.click()
    page.keyboard.press("t")
    expect(cards).to_have_count(2)  # though marking has shortened the list
    page.wait_for_load_state()
    page.select_option("[name=verdict]", "true")
    expect(page.locator(".card[data-verdict=true]")).to_have_count(2)


def wait_for_actions(page):
    page.evaluate("pendingActions")


@pytest.mark.parametrize("key", ["Space", "Enter"])
def test_key_after_click_does_not_repeat_button(page, served_project, key):
    page.click("button[data-key=t]")
    page.keyboard.press(key)
    wait_for_actions(page)
    assert list_verdicts(served_project)[:3] == ["true", None, None]
    page.click("button[data-key=u]")
    for pressed in ("k", key):
        page.keyboard.press(pressed)
    wait_for_actions(page)
    assert list_verdicts(served_project)[:3] == ["true", None, None]


def test_space_pauses_when_button_has_focus(page, served_project):
    page.wait_for_function("() => document.querySelector('video').currentTime > 0")
    page.focus("button[data-key=t]")
    page.keyboard.press("Space")
    wait_for_actions(page)
    assert page.locator("video").evaluate("video => video.paused")
    assert not any(list_verdicts(served_project))


def test_double_click_marks_one_event(page, served_project):
    page.dblclick("button[data-key=f]")
    wait_for_actions(page)
    assert list_verdicts(served_project)[:3] == ["false", None, None]


def test_search_hit_shows_and_restores_overlapping_mark(page, served_project):
    page.goto(f"{served_project.url}&since=2026-03-03")
    page.keyboard.press("f")
    wait_for_actions(page)
    [expected] = [path.read_text() for path in served_project.store.glob("marks/*.json")]
    page.goto(f"{served_project.url}&since=2026-03-02&text=traffic")
    card = page.locator(".card", has_text="2026-03-03")
    expect(card).to_contain_text("Holds 1 mark: false at 0.0 to 4.0 s")
    card.click()
    page.keyboard.press("t")
    expect(page.locator("#mark-notice")).to_contain_text("in place of 1 earlier mark")
    expect(card).to_have_attribute("data-verdict", "true")
    for notice in ("", "Nothing was withdrawn: withdraw that mark where it was made."):
        page.keyboard.press("u")
        wait_for_actions(page)
        expect(page.locator("#mark-notice")).to_have_text(notice)
        assert [path.read_text() for path in served_project.store.glob("marks/*.json")] == [
            expected
        ]

    # All three are queued before the first reply. The last was meant for the next card.
    page.evaluate("for (const key of 'tuf') enqueue(actions[key])")
    wait_for_actions(page)
    assert [path.read_text() for path in served_project.store.glob("marks/*.json")] == [expected]


def test_filters_apply_and_clip_is_transcoded(page):
    page.select_option("[name=camera]", MARKUP)
    expect(page.locator(".card")).to_have_count(2)
    page.fill("[name=since]", "2026-03-03")
    page.click("text=Show")
    expect(page.locator(".card")).to_have_count(1)
    expect(page.locator("#chosen")).to_contain_text(f"{MARKUP}/2026-03-03")
    expect(page.locator("#notice")).to_be_empty()
    assert page.locator("video").evaluate("v => [v.videoWidth, Math.round(v.duration)]") == [160, 4]
    for thumbnail in page.locator(".card img").all():
        assert thumbnail.evaluate("async image => (await image.decode(), image.naturalWidth)")


def test_typing_in_search_field_sets_no_mark(page, served_project):
    expected = list_verdicts(served_project)
    page.keyboard.press("/")
    page.keyboard.type("traffic\n")
    expect(page.locator("h2")).to_contain_text("Best matches")
    expect(page.locator(".card .signal").first).to_have_text("search")
    expect(page.locator("#notice")).to_be_empty()
    assert list_verdicts(served_project) == expected


def test_verdict_requires_token_local_host_and_current_event(served_project):
    expected, (token, event, body) = (
        list_verdicts(served_project),
        build_mark_request(served_project.url),
    )
    body["verdict"] = "false"
    for headers, status in (({}, 403), ({"X-Token": "x"}, 403), (token | {"Host": "a.test"}, 400)):
        assert httpx.put(f"{event}/verdict", json=body, headers=headers).status_code == status
    assert httpx.get(served_project.url, headers={"Host": "a.test"}).status_code == 400
    preflight = httpx.options(f"{event}/verdict", headers={"Origin": "http://a.test"})
    assert "access-control-allow-origin" not in preflight.headers
    assert (
        "frame-ancestors 'none'" in httpx.get(served_project.url).headers["content-security-policy"]
    )
    assert (
        httpx.put(f"{event}/verdict", json=body | {"end_s": 99}, headers=token).status_code == 409
    )
    assert list_verdicts(served_project) == expected


def test_every_route_requires_token(served_project, tmp_path):
    event_id = list_top_events(served_project.get_context(), None, 1).events[0]["event_id"]
    routes = make_app(ReviewSession(served_project.get_context(), None, tmp_path)).routes
    assert len(routes) == 7
    for route in routes:
        [method], url = (
            route.methods,
            served_project.origin + route.path[1:].format(event_id=event_id),
        )
        for parameters in ({}, {"token": ""}, {"token": "é"}, {"token": served_project.token[:-1]}):
            reply = httpx.request(method, url, params=parameters)
            assert reply.status_code == 403 and served_project.token not in reply.text
        if method == "GET":
            assert httpx.get(url, params={"token": served_project.token}, timeout=60).is_success


def test_forwarded_port_and_second_server_work_without_cookies(browser, served_project):
    with (
        start_server(served_project) as second,
        browser.new_context() as context,
        forward_port(served_project.url) as port,
    ):
        urls = f"http://localhost:{port}/?token={served_project.token}", second.url
        pages = [context.new_page() for _ in urls]
        for page, url in zip(pages, urls, strict=True):
            page.goto(url)
        for page in pages:
            page.click("a[rel=next]")
            expect(page.locator(".card")).to_have_count(2)
            page.wait_for_load_state()  # the deferred script handles the keys
            page.keyboard.press("t")
            expect(page.locator(".card").first).to_have_attribute("data-verdict", "true")
            expect(page.locator("#notice")).to_be_empty()
            page.keyboard.press("s")
            expect(page.locator("h2")).to_contain_text("Best matches")
            page.click("h1 a")
            expect(page.locator("#count")).to_have_text(
                f"1 to {EVENTS_PER_PAGE} of {EVENTS_PER_PAGE + 2}"
            )
        assert not context.cookies()
        assert httpx.get(second.origin, params={"token": served_project.token}).status_code == 403


def test_path_traversal_returns_404(served_project):
    for path in ("%2e%2e/nightsift.toml", "events/..%2f..%2fnightsift.toml/clip.mp4", "docs"):
        assert (
            httpx.get(
                served_project.origin + path, params={"token": served_project.token}
            ).status_code
            == 404
        )


def test_invalid_filter_returns_400_with_message(served_project):
    reply = httpx.get(
        served_project.origin, params={"since": MARKUP, "token": served_project.token}
    )
    assert reply.status_code == 400
    assert "write 2026-03-01" in reply.text and MARKUP not in reply.text


def test_server_reloads_after_run_and_publishes_marks_on_exit(text_project):
    video = text_project.add("a.mp4")
    text_project.run()
    with start_server(text_project) as server:
        token, event, body = build_mark_request(server.url)
        thumbnail = httpx.get(f"{event}/thumbnail.jpg", headers=token, timeout=60).content
        text_project.add("other/b.mp4")
        video.unlink()
        text_project.run()
        assert httpx.get(server.url).text.count('class="card"') == 2
        assert httpx.get(f"{event}/thumbnail.jpg", headers=token).content == thumbnail
        assert httpx.get(f"{event}/clip.mp4", headers=token).text == "The footage is gone."
        assert httpx.put(f"{event}/verdict", json=body, headers=token).is_success
        server.terminate()
        assert json.loads(server.communicate(timeout=60)[0])["marked"] == 1
    assert [row["verdict"] for row in text_project.table("events")] == ["true", None]
