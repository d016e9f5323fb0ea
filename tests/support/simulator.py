"""Real workers' hosts on Kafka in memory, with every step chosen by a seed.

A step fetches some records, lets some sent ones land, passes time, commits, repeats old events,
or kills, freezes or stops a worker, maybe half way through its outputs. Only Faust and the
network are left out.
"""

import asyncio
import random
from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

from tests.support.memory_kafka import Broker, MemoryCluster, MemoryConsumer
from topologies.kafka.admin import TP
from topologies.kafka.errors import StaleError
from topologies.runtime.host import WorkerHost
from topologies.runtime.topology import Topic

NOW_SECONDS = 2 * 10**9
_MOST_STEPS, _MOST_STORMY_STEPS = 20_000, 4_000


class Worker:
    def __init__(self, world, agents=None):
        self.world, topology = world, world.topology(world.settings)
        self.agents = agents or topology.agent_names
        self.cluster = MemoryCluster(world.broker, self._trip)
        self.topology = topology.with_only(self.agents)
        self.host = WorkerHost(self.topology, self.cluster, world.settings)
        self.host.consumer = self.consumer = MemoryConsumer(world.broker)
        self.running, self.assigned = {}, set()
        self.is_dead, self._is_awake = False, asyncio.Event()
        self._is_awake.set()

    @property
    def is_frozen(self):
        return not self._is_awake.is_set()

    @property
    def is_busy(self):
        return bool(self.running) or self.cluster.has_unlanded

    def begin(self, name, work, *arguments):
        """Unless the same work is under way."""
        if name not in self.running and not self.is_dead:
            self.running[name] = asyncio.create_task(self._run(work, arguments))
            self.running[name].add_done_callback(lambda _: self.running.pop(name))
        return self.running.get(name) or asyncio.sleep(0)

    def fetch(self, partition, count):
        is_wanted = partition not in self.consumer.held and partition not in self.running
        if is_wanted and (batch := self.consumer.fetch(partition, count)):
            self.begin(partition, self.host.deliver, batch)

    async def take_over(self, partitions):
        has_missed_one = self.consumer.generation != self.world.broker.generation - 1
        lost = self.assigned if has_missed_one else self.assigned - partitions
        self.assigned, self.consumer.generation = partitions, self.world.broker.generation
        self.consumer.wants_to_rejoin = False
        self.consumer.seek(await self.host.take_over(partitions, lost))

    def freeze(self):
        self._is_awake.clear()

    def thaw(self):
        self._is_awake.set()

    def kill(self):
        self.is_dead = True
        self.world.workers.remove(self)
        self.world.needs_rebalance = True
        for task in self.running.values():
            task.cancel()

    async def stop(self):
        await self.host.stop()
        self.kill()

    async def _run(self, work, arguments):
        try:
            await work(*arguments)
        except StaleError:  # After too many fresh starts a worker exits.
            self.kill()
        except Exception as error:
            self.world.failures.append(error)

    async def _trip(self, is_buffered=False):
        if not is_buffered or self.world.rng.random() < self.world.chance_of_full_buffer:
            await asyncio.sleep(0)
            await self._is_awake.wait()
        if self.is_dead:
            raise asyncio.CancelledError


class World:
    """A broker, a consumer group and a clock. Use it inside `simulated`."""

    def __init__(self, topology, settings, seed=0):
        self.topology, self.settings, self.rng = topology, settings, random.Random(seed)
        self.broker, self.workers = Broker(), []
        self.agents = topology(settings).agents
        self.seconds = self.seconds_per_step = self.chance_of_full_buffer = 0.0
        self.needs_rebalance = self.splits_inputs = self.is_stormy = False
        self.happened, self.failures = Counter(), []
        self._rebalancing = None

    @property
    def awake(self):
        return [each for each in self.workers if not each.is_frozen]

    @property
    def is_rebalancing(self):
        return self._rebalancing is not None and not self._rebalancing.done()

    def start(self, agents=None):
        self.workers.append(worker := Worker(self, agents))
        return worker

    async def settle(self, fetch_sizes=(1_000,), is_done=lambda: True):
        """With no more trouble, until nothing is left to do."""
        calm_steps = 0
        for _ in range(_MOST_STEPS):
            for worker in self.awake:
                worker.cluster.land()
                for partition in worker.consumer.fetchable():
                    worker.fetch(partition, self.rng.choice(fetch_sizes))
            await self._pass_a_moment()
            is_calm = not self.is_rebalancing and not any(
                each.is_busy or each.consumer.fetchable() for each in self.awake
            )
            calm_steps = calm_steps + 1 if is_calm else 0
            if calm_steps > 20 and is_done():
                return
            if calm_steps > 20 or (not is_calm and self.rng.random() < 0.05):
                self.do_chores()
        raise AssertionError("it never comes to rest")

    async def storm(self, is_done, extra_actions=(), before_resting=lambda: None):
        """Trouble of every kind, until the work is done or has had enough. Then it settles."""
        rng, names = self.rng, [agent.name for agent in self.agents]
        teams = rng.choice([[names], [names], [names, names], [names, names[1:]], [*zip(names)]])
        self.chance_of_full_buffer, self.is_stormy = 0.05, True
        weights = {
            self._fetch: 300,
            self._land: 300,
            lambda worker: worker.begin("time", worker.host.on_time): 60,
            lambda worker: worker.begin("commit", worker.host.commit): 20,
            lambda worker: worker.begin("stand by", worker.host.stand_by): 150,
            self._repeat: 4,
            self._kill: 3,
            self._freeze: 1.5,
            self._thaw: 10,
            self._stop: 1,
            self._interrupt_a_take_over: 8,
            self._damage_a_snapshot: 0.5,
            **dict.fromkeys(extra_actions, 6),
        }
        for _ in range(_MOST_STORMY_STEPS):
            self._replace_the_missing(teams)
            if is_done():
                break
            [action] = rng.choices(list(weights), weights.values())
            action(rng.choice(self.awake))
            await self._pass_a_moment()
        self.is_stormy = False
        before_resting()
        for worker in self.workers:
            worker.thaw()
        while True:
            self.needs_rebalance = True
            self._replace_the_missing(teams)
            await self.settle((2, 9, 60), lambda: is_done() or not self._has_all(teams))
            if self._has_all(teams):
                return

    def do_chores(self):
        for worker in self.awake:
            worker.begin("time", worker.host.on_time)
            worker.begin("commit", worker.host.commit)
            worker.begin("stand by", worker.host.stand_by)

    async def _pass_a_moment(self):
        self.seconds += self.seconds_per_step
        is_asked = self.needs_rebalance or any(w.consumer.wants_to_rejoin for w in self.awake)
        if is_asked and not self.is_rebalancing:
            self.needs_rebalance = False
            self._rebalancing = asyncio.create_task(self._rebalance())
        await asyncio.sleep(0)
        if self.failures:
            raise self.failures[0]

    async def _rebalance(self):
        members = self.awake
        for worker in members:
            worker.consumer.stop_reading()
        await _all(each.begin("revoke", each.host.on_revoked) for each in members)
        self.broker.generation += 1
        shares = {worker: set() for worker in members}
        for agent in self.agents:
            able = [each for each in members if agent.name in each.agents]
            for partitions in self._units_of(agent) if able else ():
                staying = [each for each in able if partitions <= each.assigned]
                is_sticky = staying and (not self.chance_of_full_buffer or self.rng.random() < 0.7)
                shares[staying[-1] if is_sticky else self.rng.choice(able)] |= partitions
        await _all(each.begin("take over", each.take_over, own) for each, own in shares.items())

    def _units_of(self, agent):
        """The sets of partitions that go to one worker together."""
        if not agent.is_source:
            numbers = range(self._partitions_of(agent.reads[0]))
            return [{TP(topic.name, number) for topic in agent.reads} for number in numbers]
        inputs = {each for topic in agent.reads for each in self.broker.partitions_of(topic.name)}
        return [{each} for each in sorted(inputs)] if self.splits_inputs else [inputs]

    def _partitions_of(self, topic):
        """A command may have added some."""
        return max(topic.partitions, len(self.broker.partitions_of(topic.name)))

    def _has_all(self, teams):
        return not Counter(map(tuple, teams)) - Counter(tuple(each.agents) for each in self.awake)

    def _replace_the_missing(self, teams):
        wanted = Counter(map(tuple, teams)) - Counter(tuple(each.agents) for each in self.awake)
        for agents in wanted.elements():
            self.start(agents)

    def _fetch(self, worker):
        if unread := worker.consumer.fetchable():
            worker.fetch(self.rng.choice(unread), self.rng.choice([1, 2, 9, 60]))

    def _land(self, worker):
        worker.cluster.land(lambda queue: self.rng.randint(0, len(queue)))

    def _kill(self, worker):
        self.happened["kills"] += 1
        self._land(worker)
        worker.kill()

    def _freeze(self, worker):
        if not self.is_rebalancing and len(self.workers) < 6:
            self.happened["freezes"] += 1
            worker.freeze()
            self.needs_rebalance = True

    def _thaw(self, _):
        """It goes on with what it had, until it learns that the group has moved on."""
        for worker in (each for each in self.workers if each.is_frozen):
            worker.thaw()

    def _stop(self, worker):
        self.happened["stops"] += 1
        worker.begin("stop", worker.stop)

    def _interrupt_a_take_over(self, worker):
        """As Faust does when the next rebalance begins."""
        if taking_over := worker.running.get("take over"):
            self.happened["interrupted take-overs"] += 1
            taking_over.cancel()
            self.needs_rebalance = True

    def _repeat(self, _):
        """As a producer does that tries again, or a former owner."""
        topic = self.rng.choice([t for a in self.agents for t in a.reads if isinstance(t, Topic)])
        partition = TP(topic.name, self.rng.randrange(self._partitions_of(topic)))
        if records := self.broker.records(partition):
            start = self.rng.randrange(len(records))
            for record in records[start : start + self.rng.randint(1, 5)]:
                self.broker.append(partition, record.value)

    def _damage_a_snapshot(self, _):
        """The newest of a processor that has a spare, just before its worker dies."""
        agent = self.rng.choice([each for each in self.agents if each.storage])
        place, first_input = agent.storage(0).snapshots, TP(agent.reads[0].name, 0)
        kept = self.broker.records(place, self.broker.starts[place])
        manifests = [each for each in kept if each.key == b"manifest" and each.value]
        if len(manifests) > 1:
            self.happened["damaged snapshots"] += 1
            self.broker.logs[place][manifests[-1].offset] = manifests[-1]._replace(value=b"")
            for worker in [each for each in self.workers if first_input in each.assigned]:
                worker.kill()


async def _all(works):
    await asyncio.gather(*works, return_exceptions=True)


class _SameThread(ThreadPoolExecutor):
    def submit(self, work, *arguments):
        done = Future()
        try:
            done.set_result(work(*arguments))
        except Exception as error:
            done.set_exception(error)
        return done


@contextmanager
def simulated(world):
    """Gives the function that runs a coroutine on the world's clock."""
    work = iter(range(10**9))
    clocks = {
        "time.monotonic": lambda: 1_000 + world.seconds,
        "time.time": lambda: NOW_SECONDS + world.seconds,
        "time.perf_counter": lambda: float(next(work)),  # Each piece of work takes a second.
        "topologies.runtime.snapshotter._TRIM_DELAY_SECONDS": 0,
        "streams.model.operations.versions.on_third_thread": _SameThread().submit,
    }
    with ExitStack() as stack:
        for name, stand_in in clocks.items():
            stack.enter_context(patch(name, stand_in))
        runner = stack.enter_context(asyncio.Runner())
        runner.get_loop().set_default_executor(_SameThread())
        runner.get_loop().set_exception_handler(lambda *_: None)  # of what the dead left behind
        yield runner.run


@contextmanager
def naming_seed(seed):
    try:
        yield
    except Exception as error:
        raise AssertionError(f"Simulation {seed} failed: {error!r}") from error
