"""Every scenario's facts and outcome, on the model alone and over many seeds.

No API server runs here, so nothing is scheduled or restarted: pods go where they first fit, and stay. What the
controllers and Prometheus add is proved in `live/`.
"""

import asyncio
import functools
import shlex
from types import SimpleNamespace

import pytest

import worlds
from gpudrill.content import library, manifests, variables
from gpudrill.content.scenario import PAST_SECONDS, number
from gpudrill.controller import aftermath, placement, staging
from gpudrill.controller.incident import Incident
from gpudrill.gateway import api_request
from gpudrill.gateway.api_facts import ApiFacts
from gpudrill.gateway.journal import Journal
from gpudrill.grading import commands, evidence, outcome
from gpudrill.kube.cluster import Cluster
from gpudrill.kube.containers import container_spec
from gpudrill.kube.directory import Directory
from gpudrill.lab.fleet import ModelFleet
from gpudrill.nodeshell.access import Place
from gpudrill.nodeshell.shells import Shells
from gpudrill.schema import objects
from gpudrill.schema.record import Page, Record
from gpudrill.schema.report import NodeReport
from gpudrill.sim import parameters
from gpudrill.sim.fleet import POOL_TAINT

CONTENT = library.load()
SEEDS = range(4)


class Bench:
    def __init__(self, name, seed):
        scenario = CONTENT.scenarios[name]
        self.world = worlds.new_world(seed, worlds.START - PAST_SECONDS)
        self.cluster = Cluster(None)
        self.directory = Directory(self.cluster)
        stage = SimpleNamespace(world=self.world, cluster=self.cluster, directory=self.directory, present=worlds.START)
        self.incident = Incident(stage, name, scenario, seed, variables.draw(scenario.vars, seed))
        self.journal = Journal(self.directory, ModelFleet(self.world).user_of)
        self.placed = []
        for item in manifests.read_folder("tenants"):
            self.store(item)
        for host in self.world.hosts.values():
            taints = [POOL_TAINT] if host.plan.pool == "training" else []
            metadata = {"name": host.name, "labels": {"pool": host.plan.pool}}
            self.store({"kind": "Node", "metadata": metadata, "spec": {"taints": taints}})
            worlds.device_plugin(self.world, host.name)
        for entry in scenario.workloads:
            self.run(entry, entry.placement)
        self.world.advance(worlds.START - 2800)
        self.healthy = aftermath.state(self.incident)
        for step in scenario.steps:
            self.world.advance(self.incident.time_of(step.ago))
            if step.run:
                self.run(step.run, "spread")
            else:
                value = number(self.incident.fill(step.set.value or 1))
                parameters.inject(self.world, step.set.parameter, self.incident.fill(step.set.target), value)
        self.world.advance(worlds.START)
        for role in scenario.roles:
            self.incident.cast(role)

    def store(self, item, gone=False):
        if item["kind"] in self.cluster.mirrors:
            self.cluster.mirrors[item["kind"]].apply(item, gone)

    def run(self, entry, how):
        manifest = staging.manifest_of(self.incident, entry, CONTENT.workloads)
        self.incident.expect(manifest)
        for pod in self.cluster.pods_of(objects.key(manifest)):
            self.store(pod, gone=True)
            self.placed = [pair for pair in self.placed if pair[0] is not pod]
            for process in self.world.running():
                if process.spec.pod == objects.name(pod):
                    process.signal("TERM")
        pods = [self.pod_of(manifest, rank) for rank in range(objects.pods_wanted(manifest))]
        self.placed += [(pod, how) for pod in pods]
        for pod, node in placement.plan(self.placed, self.cluster.nodes, self.incident.seed):
            if "nodeName" not in pod["spec"]:
                self.start(pod, node)
        for pod in pods:
            self.store(pod)

    def pod_of(self, manifest, rank):
        owner = {"kind": "Job", "name": objects.name(manifest), "uid": f"{objects.name(manifest)} {self.world.now}"}
        name = f"{owner['name']}-{rank}"
        metadata = manifest["metadata"] | {"name": name, "uid": name, "ownerReferences": [owner | {"controller": True}]}
        return {"kind": "Pod", "metadata": metadata, "spec": dict(manifest["spec"]["template"]["spec"]), "rank": rank}

    def start(self, pod, node):
        pod["spec"]["nodeName"] = node
        running = [process.spec for process in self.world.hosts[node].running]
        free = [gpu for gpu in range(8) if not any(gpu in spec.gpus for spec in running)]
        container = pod["spec"]["containers"][0]
        container = container | {
            "env": [*container.get("env", []), {"name": "JOB_COMPLETION_INDEX", "value": str(pod["rank"])}]
        }
        gpus = tuple(free[: objects.gpus_of(pod["spec"])])
        spec = container_spec(self.cluster, pod, container, f"{self.world.rng.getrandbits(256):064x}", gpus)
        self.world.report(NodeReport(node, (*running, spec)))

    def record(self, state):
        scenario = self.incident.scenario
        return Record(
            **scenario.model_dump(include={"title", "basis", "cause"}),
            scenario=self.incident.name,
            seed=0,
            backend="",
            nodes=6,
            timeline=[],
            paged_at=0,
            page=Page(alert=scenario.page, summary=""),
            roles=self.incident.roles,
            rules=CONTENT.runbooks[scenario.page].rules,
            mode="named",
            journal=self.journal.entries,
            state=state,
        )

    def look(self):
        """Run the node commands of the runbook's checks, and read the pods' specs and cgroups."""
        facts = ApiFacts(self.cluster, self.directory)
        for node in self.world.hosts:
            asked = api_request.parse("GET", "/api/v1/pods", {"fieldSelector": f"spec.nodeName={node}"}, {})
            self.journal.add_facts(self.journal.open("pods"), facts.of_reply(asked, {"items": list(self.cluster.pods)}))
        record = self.record([])
        lines = [
            shlex.split(line) for line in commands.commands_of(record, *record.rules.checks) if line.startswith("ssh ")
        ]
        sessions = [(Place(node), " ".join(words)) for _, node, *words in lines]
        sessions += [
            (Place(process.host.name, process.spec.id), "cat /sys/fs/cgroup/cpu.stat")
            for process in self.world.running()
            if process.spec.workload == record.roles["job"]
        ]
        asyncio.run(self.type(sessions))
        return self.record([])

    async def type(self, sessions):
        async def nothing(*_):
            return b""

        shells = Shells(worlds.ModelFleet(self.world))
        terminal = SimpleNamespace(tty=False, size=(80, 24), read=nothing, write=nothing, write_error=nothing)
        for place, command in sessions:
            await shells.run(place, command, terminal, self.journal.record_shell)
        await shells.close()


bench = functools.cache(Bench)
every = pytest.mark.parametrize(("name", "seed"), [(name, seed) for name in CONTENT.scenarios for seed in SEEDS])


@every
def test_all_work_runs_at_full_speed_before_the_fault(name, seed):
    speeds = {fact.subject: fact.value for fact in bench(name, seed).healthy if fact.field == "speed"}
    assert len(speeds) >= 4
    assert min(speeds.values()) > 0.95, speeds


@every
def test_the_fault_left_alone_is_no_accepted_outcome(name, seed):
    played = bench(name, seed)
    assert outcome.reached(played.record(aftermath.state(played.incident))) is None


@every
def test_the_checks_show_the_cause_rule_out_its_rival_and_show_no_other(name, seed):
    record = bench(name, seed).look()
    for finding in evidence.scored_findings(record):
        assert evidence.entries_with(record, finding, record.journal), finding.says
    for rival in record.rules.causes:
        if rival.cause != record.cause:
            assert not list(evidence.sightings(record, rival.shows.any, record.journal)), rival.shows.says
