"""`status` and the page on a real broker, with scripted records in place of workers."""

import asyncio
import threading
import time
from contextlib import contextmanager

import numpy as np
from aiohttp import web

from streams.events.commands import CommandReport
from streams.events.inputs import InputProblem
from streams.events.public import (
    ClassScore,
    Detection,
    DetectionScore,
    LabelFates,
    LabelReport,
    ProgressReport,
    WorkerReport,
)
from streams.model.operations.changes import Configuration
from streams.trees.settings import LearnerSettings
from topologies.boosted_vht.stored_settings import StoredSettings
from topologies.commands.cluster.status import lines_of
from topologies.kafka.admin import TP, ensure_topics
from topologies.monitoring.page.site import add_page
from topologies.monitoring.status.monitor import Monitor
from topologies.settings.environment import Settings
from topologies.topics.model import ModelTopics
from topologies.topics.settings_topic import StoredInputs

LONG = "fraud_scoring_for_card_not_present_payments_in_europe"
COLUMN = "payment.card.issuer_country_differs_from_shipping_address_country"
CHANGE = f'"{COLUMN}" is missing in 98% of recent rows, and was in 1% before.'
REPORTS = 60
# Before which report each comes, its name, its summary, and what else is true of it.
COMMANDS = [
    (15, "keep", "Kept version 1.", {"model_version": 1}),
    (40, "rollback", "Rolled back to version 1.", {"model_version": 3}),
    (50, "configure", "Set preset, slices.", {"model_version": 5}),
    (55, "freeze", "Learning has stopped.", {"model_version": 5}),
    (56, "versions", "6 versions kept.", {"model_version": 5, "is_query": True}),
    (57, "load", "It is no model file.", {"model_version": 5, "is_refused": True}),
]
# The elements that reach beyond their card, or hide some of their text.
CUT_OFF = """[...document.querySelectorAll(":is(figure, dl, header) :not(svg *)")].filter(each => {
    const right = at => at.getBoundingClientRect().right;
    const clips = getComputedStyle(each).overflowX != "visible" && !each.closest("svg");
    return right(each) > right(each.closest("figure, dl, header"))
        || (clips && each.scrollWidth > each.clientWidth);
}).map(each => each.outerHTML.slice(0, 200))"""


def metrics_of(accuracy, commands, **last):
    """Each with the number of its report."""
    random, right = np.random.default_rng(0), 0
    for at in range(1, 1 + REPORTS):
        rows, counts = 1_000 * at, {"seq": at, "rows_predicted": 1_000 * at}
        for _, name, summary, facts in (each for each in commands if each[0] == at):
            said = {"id": name, "command": name, "summary": summary, "time_ms": 0}
            yield at, CommandReport(**counts, **said, **facts)
        right += (recent := int(random.binomial(1_000, accuracy)))
        scores = dict.fromkeys(("average_precision", "roc_auc", "precision", "recall"), accuracy)
        found = DetectionScore(**scores, base_rate=0.4, positives=rows // 4, scored=rows)
        yield (
            at,
            ProgressReport(
                **counts,
                **dict.fromkeys(("learned_rows", "dead_letters", "drifts"), 0),
                detection=Detection(positive="chargeback", recent=found, overall=found),
                recent=ClassScore.of(1_000, recent / 1_000, 0.52, 0.6),
                overall=ClassScore.of(rows, right / rows, 0.52, 0.6),
                **(last if at == REPORTS else {}),
            ),
        )
    zeros = {name: 0 for name, each in LabelReport.model_fields.items() if each.is_required()}
    yield at, LabelReport(**zeros, overall=LabelFates(used=rows), recent=LabelFates(used=900))
    shares = {COLUMN: 0.7, "amount": 0.3}
    yield at, WorkerReport(after_seq=0, rows_predicted=rows, memory_bytes=1, importance=shares)


async def write(model, topics, metrics, *changes):
    specs = [*topics.input_specs(), *topics.output_specs(), *topics.internal_specs(3)]
    await ensure_topics(model.connection, specs)
    names = {"instances": topics.instances, "labels": topics.labels}
    inputs = StoredInputs(topics=names, start_at="earliest", beginnings={}, mark="")
    async with model.producer() as producer:
        await producer.send(topics.settings, inputs.model_dump_json().encode(), b"inputs")
        for each in (StoredSettings(learner=LearnerSettings(), slices=3), *changes):
            await producer.send(topics.settings, each.model_dump_json().encode())
        for at, each in metrics:
            time_ms = round(1_000 * (time.time() - 5 * (REPORTS - at)))
            value = each.model_dump_json().encode()
            await producer.send(topics.metrics, value, each.kind.encode(), timestamp_ms=time_ms)


@contextmanager
def page_of(model, topics):
    application, loop = web.Application(), asyncio.new_event_loop()
    add_page(application, model.connection, Settings(model=topics.model), topics)
    loop.run_until_complete((runner := web.AppRunner(application)).setup())
    loop.run_until_complete(web.TCPSite(runner, "127.0.0.1", 0).start())
    (thread := threading.Thread(target=loop.run_forever)).start()
    try:
        yield f"http://127.0.0.1:{runner.addresses[0][1]}/"
    finally:
        asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


def test_one_look_tells_a_busy_agent_from_a_stuck_one(model):
    """A member of the group stands in for ingest. It commits only when it is told to."""
    topics = ModelTopics(model.name)
    partition, now_ms = TP(topics.instances, 0), round(1_000 * time.time())

    async def is_behind(commits=None):
        looking = asyncio.create_task(Monitor(model.connection).status([model.name], True))
        if commits:
            await asyncio.sleep(0.7)
            await commits()
        return (await looking).models[0].roles[0].is_behind

    async def story():
        await write(model, topics, [])
        async with model.producer() as producer, model.consumer(**own) as member:
            member.subscribe(topics.inputs)
            while not member.assignment():
                await asyncio.sleep(0.1)
            await producer.send_and_wait(topics.instances, b"{}", timestamp_ms=now_ms - 60_000)
            assert await is_behind()
            assert not await is_behind(lambda: member.commit({partition: 1}))
            await producer.send_and_wait(topics.instances, b"{}")
            assert not await is_behind(), "its timestamp shows that it is new"
            await producer.send_and_wait(topics.instances, b"{}", timestamp_ms=now_ms + 600_000)
            assert await is_behind(), "a fast clock shows nothing"

    own = {"group_id": topics.group, "enable_auto_commit": False}
    asyncio.run(story())


def test_commands_problems_and_the_lead_show_in_status_and_on_a_phone(model, browser):
    own = ModelTopics(f"{model.name}.{LONG}")
    rival = ModelTopics(f"{own.model}_v2").with_names({"instances": own.instances})
    problem = InputProblem(kind="missing", column=COLUMN, message=CHANGE, since_seq=0)
    last = {"model_version": 5, "is_frozen": True, "input_problems": [problem]}
    change = Configuration(change=1, learner=LearnerSettings(preset="oza"), slices=1)
    asyncio.run(write(model, own, metrics_of(0.9, COMMANDS, **last), change))
    asyncio.run(write(model, rival, metrics_of(0.93, [])))

    status = asyncio.run(Monitor(model.connection).status([own.model, rival.model], True))
    changed, unchanged = status.models
    assert (changed.preset, changed.model_version, changed.is_frozen) == ("oza", 5, True)
    assert [each.name for each in changed.roles] == ["ingest", "aggregator", "slice 0"]
    assert (unchanged.preset, len(unchanged.roles), unchanged.last_command) == ("stacked", 5, None)
    assert changed.problems == ["No worker is running.", CHANGE]
    [verdict] = status.comparisons[0].verdicts
    assert verdict.ahead == rival.model and abs(verdict.difference - 0.03) < verdict.margin < 0.02
    text = " ".join(" ".join(lines_of(status)).split())
    assert verdict.summary in text and "version 5, frozen" in text
    assert "last command freeze" in text and "Learning has stopped." in text

    with page_of(model, own) as url:
        browser.open(url, width=360)
        browser.wait_for_text(verdict.summary)
        assert browser.texts("#figures .notice:not(.calm)") == changed.problems
        assert rival.model in browser.texts("td:has(+ td .state:not(.bad))")
        labels = set(browser.texts("figure:first-child .event"))
        assert labels == {"v1", "rollback v3", "configure v5", "freeze v5"}
        effects = browser.texts(".prose")
        assert effects == [summary for _, _, summary, _ in COMMANDS[3::-1]]
        for width in (360, 800, 1_280):
            browser.resize(width)
            assert (browser.overflow, browser.value_of(CUT_OFF)) == (0, [])

        # It goes as soon as a record has come, though no worker has reported that.
        browser.wait_for_text("Waiting for records")
        model.produce([(None, b"{}")], f"{LONG}.instances")
        browser.wait_for("!document.body.innerText.includes('Waiting for records')")
        assert browser.texts(".verdicts .notice") == [] and browser.complaints == []
