"""Headless Chromium, driven over its DevTools pipe."""

import json
import os
import shutil
import socket
import time

import pytest

from tests.support.cluster import WAIT_SECONDS

_NAMES = ("chromium", "chromium-browser", "google-chrome")
_FLAGS = (
    "--headless --remote-debugging-pipe --disable-gpu --disable-quic --no-first-run "
    "--disable-background-networking --disable-component-update --disable-sync "
    "--disable-dev-shm-usage --log-level=3"
)

# Each of these would show, or run, if it were ever taken for markup.
HOSTILE = [
    "<img src=x onerror=alert(1)>",
    "</script></style><b id=injected>",
    "\"'><svg onload=alert(1)> &amp;",
    "שלום עולם",
]


class Browser:
    def __init__(self, profile):
        names = [os.environ["CHROMIUM"]] if os.environ.get("CHROMIUM") else _NAMES
        if not (program := next(filter(None, map(shutil.which, names)), None)):
            pytest.fail(
                "The pages are tested in Chromium. Install it (apt-get install chromium), name it "
                'in CHROMIUM, or leave these tests out with -m "not browser".',
                pytrace=False,
            )
        command = [program, *_FLAGS.split(), f"--user-data-dir={profile}"]
        command += ["--no-sandbox"] * (os.geteuid() == 0)  # As root it does not start otherwise.
        self._pipe, theirs = socket.socketpair()
        with theirs:
            ends = [(os.POSIX_SPAWN_DUP2, theirs.fileno(), number) for number in (3, 4)]
            self._pid = os.posix_spawn(program, command, os.environ, file_actions=ends)
        self._pipe.settimeout(WAIT_SECONDS)
        self._unread, self._calls, self._session, self._events = b"", 0, {}, []
        target = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", flatten=True, **target)
        for domain in ("Log", "Runtime", "Network"):
            self.call(f"{domain}.enable")

    def open(self, url, width=1_280):
        self.resize(width)
        self.call("Page.navigate", url=url)
        self.wait_for(f"location.href == {json.dumps(url)} && document.readyState == 'complete'")

    def resize(self, width):
        screen = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **screen)

    def value_of(self, script):
        answer = self.call("Runtime.evaluate", expression=script, returnByValue=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def texts(self, selector):
        return self.value_of(
            f"[...document.querySelectorAll({json.dumps(selector)})].map(each => each.textContent)"
        )

    def wait_for(self, script):
        deadline = time.monotonic() + WAIT_SECONDS
        while not self.value_of(script):
            assert time.monotonic() < deadline, (script, self.value_of("document.body.innerText"))
            time.sleep(0.1)

    def wait_for_text(self, text):
        self.wait_for(f"document.body.innerText.includes({json.dumps(text)})")

    @property
    def overflow(self):
        """By how many pixels the page is wider than the window."""
        return self.value_of(
            "document.documentElement.scrollWidth - document.documentElement.clientWidth"
        )

    @property
    def complaints(self):
        """Exceptions, and what the console says: of the content policy, or of a bad drawing."""
        kinds = ("Log.entryAdded", "Runtime.exceptionThrown")
        return [each["params"] for each in self._events if each["method"] in kinds]

    @property
    def requested(self):
        sent = [each for each in self._events if each["method"] == "Network.requestWillBeSent"]
        return {each["params"]["request"]["url"] for each in sent} - {"data:,"}

    def call(self, method, **params):
        self._calls += 1
        request = {"id": self._calls, "method": method, "params": params} | self._session
        self._pipe.sendall(json.dumps(request).encode() + b"\0")
        while "id" not in (message := self._next_message()):
            self._events.append(message)
        assert "error" not in message, message
        return message["result"]

    def close(self):
        self._pipe.close()  # Chromium ends with its pipe.
        os.waitpid(self._pid, 0)

    def _next_message(self):
        while b"\0" not in self._unread:
            received = self._pipe.recv(1 << 20)
            assert received, "Chromium has ended."
            self._unread += received
        message, self._unread = self._unread.split(b"\0", 1)
        return json.loads(message)
