import threading

import pytest

from streams.base.host import Channel, Host, Task
from streams.base.processor import LongWork, Processor, Threaded, long_work

pytestmark = pytest.mark.own_kernels


class Applying(Processor):
    def __init__(self, function):
        self.process = function


def outputs_of(host, task, outputs):
    return [output for _, _, output in host.run(task, outputs)]


def test_an_event_goes_to_its_partition_or_to_all_and_the_rest_to_the_caller():
    one, every = Channel("one", tuple, 2, lambda event, _: event[0]), Channel("every", int, 2)
    readers = [
        Task(Applying(lambda event, at=at: [f"{at} got {event}"]), [one, every], [], at)
        for at in range(2)
    ]
    sender = Task(Applying(None), writes=[one, every])
    outputs = outputs_of(Host([sender, *readers]), sender, [(1,), 7])
    assert outputs == [(1,), "1 got (1,)", 7, "0 got 7", "1 got 7"]


def test_a_task_that_is_answered_amid_its_outputs_keeps_them_in_order():
    questions, answers = Channel("questions", int), Channel("answers", float)
    asker = Task(Applying(lambda answer: [f"heard {answer}"]), [answers], [questions])
    halver = Task(Applying(lambda number: [number / 2]), [questions], [answers])
    outputs = outputs_of(Host([asker, halver]), asker, [1, 2])
    assert outputs == [1, 0.5, 2, 1.0, "heard 0.5", "heard 1.0"]


@pytest.mark.parametrize("is_run_by_the_host", [False, True])
def test_long_work_is_done_once_whether_or_not_the_host_runs_it(is_run_by_the_host):
    calls = []
    outputs = long_work(lambda: calls.append(1) or "ab")
    offered = next(outputs)
    assert isinstance(offered, LongWork) and not calls
    if is_run_by_the_host:
        offered.run()
    assert (list(outputs), calls) == (["a", "b"], [1])


def test_a_light_event_does_not_overtake_one_that_is_on_the_thread():
    go = threading.Event()
    slow = Applying(lambda event: [event] if event == "light" or go.wait() else [])
    threaded = Threaded(slow, "heavy".__eq__)
    assert threaded.process("light") == ["light"]
    assert threaded.process("heavy") == threaded.process("light") == []
    go.set()
    assert threaded.finish() == ["heavy", "light"]
