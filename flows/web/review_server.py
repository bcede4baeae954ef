"""`review`: the pages, on loopback.

No URL names a file: thumbnails and clips are requested by event id, and generated here.

Every request needs the server's token. It travels in the query string or the X-Token header, never
in a cookie: browsers send a host's cookies to all of its ports, where other users may listen.
"""

import asyncio
import os
import secrets
import signal
import socket
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import uvicorn
from fastapi import Body, Depends, FastAPI, Header, HTTPException, Request, Response
from fastapi.middleware.trustedhost import TrustedHostMiddleware
from fastapi.responses import FileResponse, HTMLResponse, PlainTextResponse

from pipeline.config.context import RunContext
from pipeline.labels.marks import EventRow, Verdict
from pipeline.reporting.cards import build_score_curve
from pipeline.reporting.clips import ClipOptions, write_clip
from pipeline.reporting.event_scores import EventScores
from pipeline.reporting.rendering import render_template
from pipeline.reporting.review import ReviewFilters, ReviewService
from pipeline.results.events import ReviewResult
from pipeline.tables.publisher import republish_tables
from pipeline.tables.reader import read_shard_versions
from stages.video.threads import limit_opencv_threads
from storage.errors import NightsiftError, UsageError, format_error
from storage.fs.atomic import atomic_output_file

_HOSTS = ["127.0.0.1", "localhost"]  # any other Host header means DNS rebinding
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'self'; "
        "frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}
_MAX_CLIP_SIDE, _MAX_CLIP_DURATION_S = 960, 30
_CLIP_CACHE_SIZE = 32
_MAX_CONCURRENT_DECODES = 2  # of thumbnails: each holds full-size frames


class ReviewSession:
    """A running server's state."""

    def __init__(self, context: RunContext, scorer: str | None, clip_directory: Path) -> None:
        self._context, self._scorer, self._clip_directory = context, scorer, clip_directory
        self._shard_versions = read_shard_versions(context.store)
        self.review = ReviewService(context, scorer)
        self.token = secrets.token_urlsafe()
        self.marked_count = 0
        self._review_lock = threading.RLock()
        self._decode_slots = threading.Semaphore(_MAX_CONCURRENT_DECODES)

    def refresh_review(self) -> ReviewService:
        """Return the service, rebuilt if a run has changed the tables."""
        with self._review_lock:
            if (versions := read_shard_versions(self._context.store)) != self._shard_versions:
                self.review = ReviewService(self._context, self._scorer)
                self._shard_versions = versions
            return self.review

    def mark_event(self, event_id: str, end_s: float, verdict: Verdict | None) -> str:
        """Set or withdraw a verdict, if the event still ends at `end_s`. Return a notice."""
        with self._review_lock:
            review, event = self.refresh_review(), self.get_event(event_id)
            if event["end_s"] != end_s:
                raise HTTPException(409, "A run has changed this event: reload the page.")
            notice = review.set_verdict(event, verdict)
            self.marked_count += 1
            return notice

    def get_event(self, event_id: str) -> EventRow:
        """Return the event, or raise a 404."""
        if event := self.review.get_event(event_id):
            return event
        raise HTTPException(404, "This event is no longer in the tables: reload the page.")

    def load_thumbnail(self, event_id: str) -> bytes:
        """Return the event's stored JPEG, or decode one."""
        if jpeg := self.review.thumbnails.read(self.get_event(event_id)):
            return jpeg
        with self._decode_slots:  # refreshed, so that no thumbnail of a forgotten video is stored
            if jpeg := self.refresh_review().thumbnails.create(self.get_event(event_id)):
                return jpeg
        raise HTTPException(404, "The footage is gone, and no thumbnail was stored.")

    def get_clip_path(self, event_id: str, has_boxes: bool) -> Path:
        """Return the path at which the event's clip is cached, whether or not it exists."""
        self.refresh_review()
        event = self.get_event(event_id)
        return self._clip_directory / f"{event['event_id']}-{event['end_s']}-{has_boxes}.mp4"

    def extract_clip(self, event_id: str, has_boxes: bool, path: Path) -> None:
        """Write the event's clip to `path`, and evict the oldest clips. Not thread-safe."""
        scores = EventScores(self.review.reader, self.get_event(event_id))
        options = ClipOptions(has_boxes, _MAX_CLIP_SIDE, _MAX_CLIP_DURATION_S)
        with atomic_output_file(path) as temporary_path:
            if not write_clip(temporary_path, scores, options):
                raise HTTPException(404, "The footage is gone.")
        clip_paths = sorted(self._clip_directory.iterdir(), key=os.path.getmtime)
        for old_path in clip_paths[:-_CLIP_CACHE_SIZE]:
            old_path.unlink()


def make_app(session: ReviewSession) -> FastAPI:
    """Return the application. Every route requires the session's token."""

    async def check_token(token: str = "", x_token: Annotated[str, Header()] = "") -> None:
        if not secrets.compare_digest((x_token or token).encode(), session.token.encode()):
            raise HTTPException(
                403,
                "The token is missing or invalid: open the URL that `nightsift review` printed.",
            )

    app = FastAPI(openapi_url=None, redirect_slashes=False, dependencies=[Depends(check_token)])
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=_HOSTS, www_redirect=False)
    clip_lock = asyncio.Lock()

    @app.exception_handler(HTTPException)
    @app.exception_handler(Exception)
    def handle_error(request: Request, error: Exception) -> Response:
        if isinstance(error, HTTPException):
            return PlainTextResponse(error.detail, error.status_code)
        return PlainTextResponse(format_error(error), 500)

    @app.get("/")
    def get_page(filters: Annotated[ReviewFilters, Depends()]) -> Response:
        review = session.refresh_review()
        values: dict[str, Any] = dict.fromkeys(["overview", "error", "previous", "next"])
        values |= {"cards": [], "offset": 0, "choices": review.choices, "token": session.token}
        values["default_scorers"] = review.default_scorers
        values["max_clip_duration_s"] = _MAX_CLIP_DURATION_S
        try:
            values |= review.build_page(filters)
        except NightsiftError as error:
            values["error"] = format_error(error)
        page = render_template("review.html", filters=filters, **values)
        return HTMLResponse(page, 400 if values["error"] else 200)

    @app.get("/pages.css")
    def get_stylesheet() -> Response:
        return Response(render_template("pages.css"), media_type="text/css")

    @app.get("/review.js")
    def get_script() -> Response:
        return Response(render_template("review.js"), media_type="text/javascript")

    @app.get("/events/{event_id}/thumbnail.jpg")
    def get_thumbnail(event_id: str) -> Response:
        return Response(session.load_thumbnail(event_id), media_type="image/jpeg")

    @app.get("/events/{event_id}/curve.svg")
    def get_score_curve(event_id: str) -> Response:
        curve = build_score_curve(EventScores(session.review.reader, session.get_event(event_id)))
        svg = render_template("curve.svg", curve=curve).strip()
        return Response(svg, media_type="image/svg+xml")

    @app.get("/events/{event_id}/clip.mp4")
    async def get_clip(request: Request, event_id: str, boxes: bool = True) -> Response:
        path = await asyncio.to_thread(session.get_clip_path, event_id, boxes)
        if not path.exists():
            async with clip_lock:
                if await request.is_disconnected():  # the page has selected another event
                    return Response(status_code=204)
                if not path.exists():
                    await asyncio.to_thread(session.extract_clip, event_id, boxes, path)
        return FileResponse(path, media_type="video/mp4")

    @app.put("/events/{event_id}/verdict")
    def put_verdict(
        event_id: str,
        verdict: Annotated[Verdict | None, Body()],
        end_s: Annotated[float, Body()],
        shown: Annotated[list[str], Body()],
    ) -> dict[str, Any]:
        """Return a notice, and the verdict and the note on marks of each event in `shown`."""
        notice = session.mark_event(event_id, end_s, verdict)
        events = filter(None, map(session.review.get_event, shown))
        cards = {event["event_id"]: session.review.describe_marks(event) for event in events}
        return {"notice": notice, "cards": cards}

    return app


def serve_review(
    context: RunContext, scorer: str | None, port: int, on_ready: Callable[[str], None]
) -> ReviewResult:
    """Serve until Ctrl-C or SIGTERM, then publish the verdicts. `on_ready` receives the URL."""
    limit_opencv_threads()
    with tempfile.TemporaryDirectory(prefix="nightsift-clips-") as clip_directory:
        session = ReviewSession(context, scorer, Path(clip_directory))
        try:
            listener = socket.create_server(("127.0.0.1", port))
        except OSError as error:
            raise UsageError(f"port {port} is in use or forbidden: give another --port") from error
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/?token={session.token}"
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each reply waits 40 ms
        config = uvicorn.Config(
            make_app(session),
            log_config=None,
            access_log=False,  # context lines contain the token
            headers=[*_HEADERS.items()],
            timeout_graceful_shutdown=2,
        )
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with listener, suppress(KeyboardInterrupt):
            on_ready(url)
            uvicorn.Server(config).run([listener])
    is_published = not session.marked_count or republish_tables(context.store)
    return ReviewResult(url=url, marked=session.marked_count, is_published=is_published)
