"""A stand-in for the `genienlp` program, which plays the script in its data directory."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

stage, arguments = sys.argv[1], sys.argv[2:]


def value_of(flag):
    return Path(arguments[arguments.index(flag) + 1])


model = value_of("--save" if stage == "train" else "--path")
data = model.parent / "almond"


def record(name, **facts):
    with (data / name).open("a") as file:
        file.write(json.dumps(facts) + "\n")


def say(text):
    print(text, file=sys.stderr, flush=True)


def wait_for(name):
    deadline = time.monotonic() + 300  # so that a test that has gone wrong still ends
    while not (data / name).exists() and time.monotonic() < deadline:
        time.sleep(0.02)


def be_stubborn():
    """Ignore TERM, as do a child, a child in a session of its own, and an orphan in another."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    for alone in (False, True):
        record("pids", pid=subprocess.Popen(["sleep", "600"], start_new_session=alone).pid)
    orphaning = ["sh", "-c", "sleep 600 >/dev/null & echo $!"]
    record("pids", pid=int(subprocess.check_output(orphaning, start_new_session=True)))


def save_on_term():
    signal.signal(
        signal.SIGTERM, lambda *_: (time.sleep(0.3), (data / "saved").touch(), sys.exit())
    )


def flood(text, times):
    for _ in range(times):
        sys.stderr.buffer.write(text.encode("latin-1") * 1_000)
    sys.stderr.flush()


def link():
    """To a checkpoint in the work directory, and by an absolute path within the export."""
    output = value_of("--output")
    (model / "checkpoint").write_text("weights")
    (output / "best.pth").symlink_to(model / "checkpoint")
    (output / "latest.pth").symlink_to(output / "config.json")


STEPS = {
    "say": say,
    "print": print,
    "mark": lambda name: (data / name).touch(),
    "wait": wait_for,
    "exit": sys.exit,
    "signal": lambda number: os.killpg(0, number),
    "stubborn": be_stubborn,
    "save_on_term": save_on_term,
    "flood": flood,
    "link": link,
    "write": lambda name: (value_of("--output") / name).write_text(name),
}

record("pids", pid=os.getpid())
record("calls", words=sys.argv[1:], environment=dict(os.environ), guard=os.getppid())
if stage == "train":
    model.mkdir()  # Like the real one, it refuses a directory that exists.
for name, *details in json.loads((data / "script.json").read_text())[stage]:
    STEPS[name](*details)
