"""Keeps the server's memory level. Gradio would hold on to the last race of thousands of visitors."""

import gradio as gr
from starlette.types import ASGIApp, Receive, Scope, Send

from app.space.limits import KEPT_SESSIONS

# Gradio keeps each session's last outputs as its state. The page keeps its own in the browser, and reads none back.
KEPT_STATES = 4


def keep_no_statistics(demo: gr.Blocks) -> None:
    """Gradio logs its last 10,000 events, and summarises them all after each, while the next race is on its clock."""
    demo._queue.ANALYTICS_MAX_EVENTS = 1
    demo._queue.ANAYLTICS_CACHE_FREQUENCY = 2**62


class ForgetDeparted:
    """ASGI middleware, so that it runs on the event loop that owns Gradio's queue."""

    def __init__(self, app: ASGIApp, *, demo: gr.Blocks) -> None:
        self.app, self.demo = app, demo

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") == "POST":
            _forget_departed(self.demo)
        await self.app(scope, receive, send)


def _forget_departed(demo: gr.Blocks) -> None:
    """Drop the unread messages of all but the latest sessions that have nothing queued or running."""
    queue = demo._queue
    unread = queue.pending_messages_per_session
    present = {event.session_hash for event in queue.event_ids_to_events.values()}
    for session in present & set(unread):
        unread.move_to_end(session)
    for session in [session for session in unread if session not in present][:-KEPT_SESSIONS]:
        del unread[session]
    for session in set(queue.pending_event_ids_session) - set(unread):
        del queue.pending_event_ids_session[session]
    demo.app.iterators_to_reset.intersection_update(queue.event_ids_to_events)
