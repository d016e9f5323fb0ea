"""The process's one thread for kernels that run ahead of the trees, or beside them.

An executor would do, but it refuses work once the main thread has ended, and dies in a fork.
"""

import os
from collections.abc import Callable
from concurrent.futures import Future
from functools import cache, partial
from queue import SimpleQueue
from threading import Thread
from typing import Any, TypeVar

Result = TypeVar("Result")
_Job = tuple[Future[Any], Callable[[], Any]]


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def on_second_thread(function: Callable[..., Result], *arguments: Any) -> Future[Result]:
    """Jobs run in the order given. With one core, they run here and now."""
    job: _Job = (Future(), partial(function, *arguments))
    if usable_cores() == 1:
        _run(*job)
    else:
        _jobs().put(job)
    return job[0]


@cache
def _jobs() -> SimpleQueue[_Job]:
    jobs: SimpleQueue[_Job] = SimpleQueue()
    Thread(target=_serve, args=[jobs], name="riparian", daemon=True).start()
    return jobs


def _serve(jobs: SimpleQueue[_Job]) -> None:
    while True:
        _run(*jobs.get())


def _run(future: Future[Any], work: Callable[[], Any]) -> None:
    try:
        future.set_result(work())
    except Exception as error:
        future.set_exception(error)


def _finish_jobs() -> None:
    if _jobs.cache_info().currsize:
        _jobs().put((last := Future[None](), lambda: None))
        last.result()


os.register_at_fork(before=_finish_jobs, after_in_child=_jobs.cache_clear)
