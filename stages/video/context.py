"""Attach preceding and surrounding frames to snippets, so that models can be stateless."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace

from stages.core.types import FrameBatch, Snippet, View, sample_uniform_indices

CONTEXT_RADIUS_S = 12.0
CONTEXT_FRAME_COUNT = 15
_MIN_CONTEXT_INTERVAL_S = 0.4


def attach_history_frames(snippets: Iterable[Snippet], view: View) -> Iterator[Snippet]:
    """Yield `snippets` with up to `view.history_frames` preceding frames, never across a gap."""
    history, end_s = None, 0.0
    for snippet in snippets:
        frames = snippet.views[view]
        if history is None or snippet.start_s > end_s:
            history = frames.take([])
        yield _replace_view(snippet, view, replace(frames, history=history))
        combined = FrameBatch.concatenate([history, frames])
        history, end_s = (
            combined.take(range(len(combined.index))[-view.history_frames :]),
            snippet.end_s,
        )


def attach_context_frames(snippets: Iterable[Snippet], view: View) -> Iterator[Snippet]:
    """Yield `snippets` with frames sampled uniformly from `CONTEXT_RADIUS_S` on both sides.

    Each snippet is buffered until the frames after it have been decoded.
    """
    pending: deque[Snippet] = deque()
    candidates: deque[FrameBatch] = deque()

    def pop_snippet() -> Snippet:
        snippet = pending.popleft()
        while candidates and candidates[0].time_s[0] < snippet.start_s - CONTEXT_RADIUS_S:
            candidates.popleft()
        frames = snippet.views[view]
        context_frames = [
            candidates[index]
            for index in sample_uniform_indices(
                len(candidates), min(len(candidates), CONTEXT_FRAME_COUNT)
            )
        ]
        return _replace_view(
            snippet,
            view,
            replace(frames, context=FrameBatch.concatenate([frames.take([]), *context_frames])),
        )

    for snippet in snippets:
        while pending and snippet.start_s > pending[0].end_s + CONTEXT_RADIUS_S:
            yield pop_snippet()
        pending.append(snippet)
        frames = snippet.views[view]
        for index, time_s in enumerate(frames.time_s):
            if not candidates or time_s - candidates[-1].time_s[0] >= _MIN_CONTEXT_INTERVAL_S:
                candidates.append(frames.take([index]))
    while pending:
        yield pop_snippet()


def _replace_view(snippet: Snippet, view: View, frames: FrameBatch) -> Snippet:
    return replace(snippet, views={**snippet.views, view: frames})
