"""Serving the live page. Kafka is asked only when somebody asks, and once for all who do."""

import asyncio
import math
import time
from datetime import UTC, datetime

from aiohttp import web

from streams.base.errors import RiparianError
from topologies.kafka.connection import Connection
from topologies.monitoring.page.layout import ago, banner, notice
from topologies.monitoring.page.live_page import NOUNS, live_content
from topologies.monitoring.page.markup import Html, document, name, policy, tag
from topologies.monitoring.status.monitor import App, Monitor
from topologies.settings.environment import Settings
from topologies.topics.app import AppTopics
from topologies.topics.jobs import JobTopics
from topologies.topics.kmeans import KMeansTopics

# The page asks every three seconds, so its figures grow old only if a look takes five.
_FRESH_SECONDS, _ANSWER_SECONDS, _OLD_SECONDS = 2, 4, 8
_HEADERS = {
    "Content-Security-Policy": f"{policy(is_live=True)}; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def add_page(
    site: web.Application, connection: Connection, settings: Settings, own: AppTopics
) -> None:
    if isinstance(own, JobTopics):
        app = App("job_queues", own.queue)
    else:
        app = App("kmeans" if isinstance(own, KMeansTopics) else "models", settings.model)
    page = _Page(connection, settings, app)
    site.router.add_get("/", page.answer)
    site.on_shutdown.append(page.close)


class _Page:
    def __init__(self, connection: Connection, settings: Settings, app: App) -> None:
        self._app, self._settings, self._monitor = app, settings, Monitor(connection)
        self._look: asyncio.Task[None] | None = None
        self._looked_at = -math.inf
        self._drawn: tuple[float, Html] | None = None  # after the time at which its look began
        self._trouble: str | None = None

    async def answer(self, _: web.Request) -> web.Response:
        # By the wall clock, which goes on while the machine sleeps, but may be set back.
        asked_at = time.time()
        is_due = not 0 <= asked_at - self._looked_at <= _FRESH_SECONDS
        if not self._look or (self._look.done() and is_due):
            self._looked_at, self._look = asked_at, asyncio.create_task(self._draw(asked_at))
        trouble = None
        if (await asyncio.wait([self._look], timeout=_ANSWER_SECONDS))[0]:
            self._look.result()
        # A far broker may always take this long, which is no trouble while the figures are new.
        elif not self._drawn or time.time() > self._drawn[0] + _OLD_SECONDS:
            trouble = "Kafka has yet to answer."
        page = self._page(asked_at, self._trouble or trouble)
        return web.Response(text=page, content_type="text/html", headers=_HEADERS)

    async def close(self, _: web.Application) -> None:
        if self._look:
            self._look.cancel()

    async def _draw(self, began_at: float) -> None:
        try:
            status = await self._monitor.status_around(
                self._settings.model, self._settings.job_queue
            )
            content = live_content(self._app, status, self._monitor.history, time.time())
            self._drawn, self._trouble = (began_at, tag("div", content, id="figures")), None
        except RiparianError as error:
            self._trouble = f"Kafka cannot be read. {error}"

    def _page(self, asked_at: float, trouble: str | None) -> str:
        """From here on, `refresh.js` keeps the ages true and says when the figures are old."""
        drawn_at, content = self._drawn or (asked_at, None)
        when = f"Updated {datetime.fromtimestamp(drawn_at, UTC):%Y-%m-%d %H:%M:%S} UTC"
        age = max(0.0, time.time() - drawn_at)
        is_old = bool(trouble) or age > _OLD_SECONDS
        warning = notice(
            tag("span", "The worker does not answer. ", id="lost", hidden=""),
            tag("span", (trouble, " ") if trouble else None),
            ("The figures below are from ", ago(0, age), ". ") if content else None,
            "The page keeps trying.",
        )
        main = tag(
            "main",
            banner(
                (name(self._app.name), " ", tag("span", NOUNS[self._app.kind], class_="kind")),
                when if content else None,
            ),
            tag("div", warning, id="warning", role="alert"),
            content,
            class_="old" if is_old else None,
            data_is_old="" if is_old else None,
            data_age_seconds=round(max(0.0, asked_at - drawn_at), 1),
            data_old_seconds=_OLD_SECONDS,
        )
        return document(f"{self._app.name} · Riparian", main, is_live=True)
