"""Plays a scenario with no API server and no Prometheus. A changed template replaces all of its pods at once."""

import asyncio
import shlex
from types import SimpleNamespace

import worlds
from bench_cluster import BenchCluster
from gpudrill.content import library, manifests, plain, workloads
from gpudrill.content.scenario import PAST_SECONDS
from gpudrill.controller import placement, staging, steps
from gpudrill.controller.incident import Incident
from gpudrill.controller.simulated import ModelHardware
from gpudrill.gateway import api_request, policies
from gpudrill.gateway.api_facts import ApiFacts
from gpudrill.gateway.journal import Journal
from gpudrill.grading import commands
from gpudrill.grading.case import paged
from gpudrill.kube.client import path_of
from gpudrill.kube.directory import Directory
from gpudrill.nodeshell.access import Place
from gpudrill.nodeshell.shells import Shells
from gpudrill.schema import objects
from gpudrill.schema.facts import Fact, gpu_subject
from gpudrill.schema.record import Page, Record, Truth

CONTENT = library.load()
HEALTHY = (worlds.START - 3600, worlds.START - 2800)  # after the start-up, and before the earliest fault


class Bench(BenchCluster):
    def __init__(self, name, seed=1, difficulty="normal", tie=0, nodes=worlds.DEFAULT_NODES):
        super().__init__(worlds.new_world(seed, worlds.START - PAST_SECONDS, nodes), tie)
        self.directory = Directory(self.cluster)
        hosts = self.world.hosts.values()
        self.directory.gpus_by_uuid = {gpu.uuid: gpu_subject(on.name, gpu.index) for on in hosts for gpu in on.gpus}
        self.hardware = ModelHardware(self.world, self.cluster)
        stage = SimpleNamespace(
            hardware=self.hardware, cluster=self.cluster, directory=self.directory, present=worlds.START
        )
        self.incident = Incident.begin(stage, name, CONTENT.scenarios[name], seed, difficulty)
        self.journal = Journal(self.directory, worlds.ModelFleet(self.world).user_of)
        self._done = {}  # the work done by each of the times in HEALTHY
        self._deploy()
        for step in sorted(self.incident.scenario.steps, key=lambda step: self.incident.time_of(step.ago)):
            self.run_until(self.incident.time_of(step.ago))
            if not (self.incident.onset or step.harmless):
                self.incident.onset, self.incident.done_at_onset = self.world.now, dict(self.hardware.work_done)
            self._play(step)
        self.run_until(worlds.START)
        for role in self.incident.scenario.roles:
            self.incident.cast(role)

    def _deploy(self):
        incident = self.incident
        for item in (*workloads.platform(), *map(plain.read, incident.fill(incident.scenario.objects))):
            self.store(item)
        self.run_until(self.world.now + staging.OPERANDS_START_SECONDS)
        pods = []
        for entry in incident.scenario.workloads:
            manifest = steps.manifest_of(incident, entry, CONTENT.workloads)
            incident.expect(manifest)
            pods += [(pod, entry.placement) for pod in self._missing_pods(self.store(manifest))]
        for pod, node in placement.plan(pods, self.cluster.nodes, incident.seed):
            self._bind(pod, node)
        self.residents = dict(incident.work)
        self.run_until(self.world.now + staging.WORKLOADS_START_SECONDS)

    @property
    def healthy_speeds(self):
        """Each resident's speed before the fault, as a share of its normal one."""
        first, last = (self._done[at] for at in HEALTHY)
        seconds = HEALTHY[1] - HEALTHY[0]
        return {
            name: (last[work.key] - first[work.key]) / seconds / work.units for name, work in self.residents.items()
        }

    def run_until(self, at):
        for mark in HEALTHY:
            if mark <= at and mark not in self._done:
                super().run_until(mark)
                self._done[mark] = self.world.work_done.copy()
        super().run_until(at)

    def _play(self, step):
        incident = self.incident
        if step.set:
            asyncio.run(steps.inject(incident, step.set))
        elif step.run or step.create:
            item = steps.manifest_of(incident, step.run, CONTENT.workloads) if step.run else None
            item = item or plain.read(incident.fill(step.create))
            self._stop(self.cluster.pods_of(objects.key(item)))
            (incident.expect if step.run else incident.own)(item)
            if step.run and step.run.placement:
                self._submit(item, step.run.placement)
            else:
                self.store(item)
        elif step.evict:
            pods = steps.pods_to_evict(incident, step.evict)
            self._stop(pod for pod in pods if not policies.is_protected(self.cluster, pod))
        elif reference := step.patch or step.delete:
            kind, name = plain.KINDS[reference.kind], incident.fill(reference.name).lower()
            mirror = self.cluster.mirrors.get(kind)
            change = plain.change(kind, incident.fill(step.patch.merge)) if step.patch else {}
            if step.delete or "template" in change.get("spec", {}):
                self._stop(self.cluster.pods_of(name))
            if step.delete:
                incident.forget(name)
            if mirror:
                mirror.apply(manifests.merge(mirror.get(name), change), gone=bool(step.delete))
        for kubelet in self.kubelets.values():
            for pod in kubelet.pods.values():
                pod.stale = True
        self._changed = True

    def _submit(self, manifest, how):
        if old := self.cluster.jobs.get(objects.key(manifest)):
            self.cluster.jobs.apply(old, True)
        self._changed = True
        while self.cluster.pods_of(objects.key(manifest)):
            self.run_until(self.world.now + 1)
        pods = [(pod, how) for pod in self._missing_pods(self.store(manifest))]
        for pod, node in list(placement.plan(pods, self.cluster.nodes, self.incident.seed, self.cluster.pods)):
            self._bind(pod, node)

    def record(self, state=()):
        incident, scenario = self.incident, self.incident.scenario
        return Record(
            **scenario.model_dump(include={"title", "basis"}),
            scenario=incident.name,
            seed=incident.seed,
            backend="",
            nodes=len(self.world.hosts),
            timeline=[],
            paged_at=0,
            page=Page(alert=scenario.page, summary=""),
            truths=[Truth(cause=scenario.cause, roles=incident.roles, rules=CONTENT.runbooks[scenario.page].rules)],
            mode="named",
            journal=self.journal.entries,
            state=list(state),
        )

    def left_alone(self):
        return self.record(self.hardware.state(self.incident))

    def look(self):
        """Read the objects, the logs, the changes and the answers, and run the node commands that the runbook has."""
        self._read_the_cluster()
        incident, case = self.incident, paged(self.record())
        said = [(change.about, "change", change.tag) for change in incident.scenario.changes]
        said += [(answer.about, "consent", answer.consent) for answer in incident.scenario.answers]
        facts = [Fact(incident.fill(about), field, value) for about, field, value in said if about and value]
        self.journal.add_facts(self.journal.open("changes and answers"), facts)
        blocks = dict.fromkeys([*case.rules.checks, *case.key.routes[0].look])
        sessions = [session for line in commands.commands_of(case, *blocks) if (session := self._session(line))]
        asyncio.run(self._type(sessions))
        return self.record()

    def _read_the_cluster(self):
        facts = ApiFacts(self.cluster, self.directory)
        reads = [(path_of(kind), {}, list(mirror)) for kind, mirror in self.cluster.mirrors.items()]
        reads += [(path_of("Pod"), {"fieldSelector": f"spec.nodeName={node}"}, []) for node in self.kubelets]
        reads.append((path_of("Event"), {}, list(self.events.values())))
        for path, query, items in reads:
            asked = api_request.parse("GET", path, query, {})
            self.journal.add_facts(self.journal.open(path), facts.of_reply(asked, {"items": items}))
        for pod in (pod for kubelet in self.kubelets.values() for pod in kubelet.pods.values()):
            for container in pod.containers:
                runs = filter(None, (container.previous, container.process))
                lines = [line for run in runs for _, line in list(run.lines)[:60] + list(run.lines)[-60:]]
                path = path_of("Pod", objects.key(pod.object)) + "/log"
                asked = api_request.parse("GET", path, {"container": container.name}, {})
                self.journal.add_facts(self.journal.open(path), facts.of_log(asked, "\n".join(lines) + "\n"))

    def _session(self, line):
        """Where an `ssh NODE` or a `kubectl exec -n NAMESPACE KIND/NAME` runs its command, and the command."""
        if line.startswith("ssh ") and "$(" not in line and not line.endswith("\\"):
            _, node, *words = shlex.split(line)
            return (Place(node), " ".join(words)) if node in self.kubelets and self.world.hosts[node].up else None
        if line.startswith("kubectl exec -n ") and " -- " in line:
            namespace, target = line.split()[3:5]
            name = f"{namespace}/{target.rpartition('/')[2]}"
            found = next((process for process in self.world.running() if process.spec.workload == name), None)
            return found and (Place(found.host.name, found.spec.id), line.partition(" -- ")[2])
        return None

    async def _type(self, sessions):
        async def nothing(*_):
            return b""

        shells = Shells(worlds.ModelFleet(self.world))
        terminal = SimpleNamespace(tty=False, size=(80, 24), read=nothing, write=nothing, write_error=nothing)
        for place, command in sessions:
            await shells.run(place, command, terminal, self.journal.record_shell)
        await shells.close()
