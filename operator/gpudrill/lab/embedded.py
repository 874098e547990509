"""Puts the embedded backend together in one event loop, on top of a control plane that is already running."""

import asyncio
import json
import ssl
import time
from collections.abc import Callable, Iterable
from typing import Any

import aiohttp
from aiohttp import web
from aiohttp.typedefs import Middleware

from gpudrill.content import manifests
from gpudrill.content.library import Library
from gpudrill.controller.operator import Operator
from gpudrill.gateway.api_effects import ApiEffects
from gpudrill.gateway.api_facts import ApiFacts
from gpudrill.gateway.api_proxy import LARGEST_BODY, KubernetesProxy, Upstream
from gpudrill.gateway.journal import Journal
from gpudrill.gateway.prometheus_proxy import PrometheusProxy
from gpudrill.gateway.ssh import SshServer
from gpudrill.kube.client import ApiError, Kube
from gpudrill.kube.cluster import Cluster, wait_for
from gpudrill.kube.directory import Directory
from gpudrill.kubelet import usage
from gpudrill.kubelet.commands import Commands
from gpudrill.kubelet.kubelet import Kubelet
from gpudrill.kubelet.server import KubeletServer
from gpudrill.lab import workspace
from gpudrill.lab.attempt import Attempt
from gpudrill.lab.children import Children
from gpudrill.lab.control_plane import ControlPlane
from gpudrill.lab.credentials import Credentials
from gpudrill.lab.exporters import Exporters
from gpudrill.lab.fleet import ModelFleet
from gpudrill.lab.home import Home, write_atomically
from gpudrill.lab.prometheus import Prometheus
from gpudrill.lab.request import Request
from gpudrill.lab.service import Service, needs_token
from gpudrill.lab.stage import EmbeddedStage
from gpudrill.nodeshell.shells import Shells
from gpudrill.programs.images import launch
from gpudrill.schema import objects
from gpudrill.schema.errors import LabError
from gpudrill.schema.facts import gpu_subject
from gpudrill.sim.fleet import plan_fleet
from gpudrill.sim.world import World

DRILL_NAME = "drill"
DRILL_SECONDS = 600


class EmbeddedLab:
    def __init__(
        self,
        home: Home,
        request: Request,
        library: Library,
        children: Children,
        credentials: Credentials,
        control_plane: ControlPlane,
        kube: Kube,
    ) -> None:
        self._home = home
        self._request = request
        self._library = library
        self._children = children
        self._credentials = credentials
        self._control_plane = control_plane
        self._session = aiohttp.ClientSession(
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=10),
            connector=aiohttp.TCPConnector(limit=0),
            skip_auto_headers=("Accept-Encoding",),
        )
        present = time.time()
        world = self._world = World(plan_fleet(request.nodes), request.seed, present - request.past_seconds, launch)
        cluster = self._cluster = Cluster(kube)
        directory = Directory(cluster)
        directory.gpus_by_uuid = {
            gpu.uuid: gpu_subject(host.name, gpu.index) for host in world.hosts.values() for gpu in host.gpus
        }
        self._fleet = ModelFleet(world)
        self._journal = Journal(directory, self._fleet.user_of)
        self._shells = Shells(self._fleet)
        self._kubelet = Kubelet(world, cluster, Commands(self._shells, self._journal.record_shell))
        self._exporters = Exporters(world, cluster)
        self._prometheus = Prometheus(home, children, credentials, self._session)
        self._stage = EmbeddedStage(
            world, cluster, directory, self._kubelet, self._exporters, self._prometheus, present
        )
        self._operator = Operator(self._stage, library)
        self._service = Service(home, self._stage, children, self._journal.entries)

    async def run(self, progress: Callable[[str], None], ready: Callable[[], None]) -> None:
        """Runs until it is cancelled, or until any part fails."""
        async with asyncio.TaskGroup() as parts:
            parts.create_task(self._watch_children())
            self._prometheus.start()
            kubelet_port = await self._serve_kubelet()
            # The API server holds back the first object of a new kind for two seconds, so that goes first.
            parts.create_task(self._create_drill())
            await asyncio.to_thread(self._control_plane.wait_for_api_server, "/readyz")
            self._control_plane.start_controllers()
            parts.create_task(self._cluster.run())
            await self._install(kubelet_port)
            for part in (self._kubelet, self._stage, self._operator):
                parts.create_task(part.run())
            await self._serve_exporters()
            await self._play_drill(progress)
            await self._cluster.deploy(usage.registration(kubelet_port, self._credentials.ca.read_bytes()))
            await self._open_gateway()
            ready()

    async def _watch_children(self) -> None:
        while True:
            self._children.check()
            await asyncio.sleep(0.5)

    async def _serve_kubelet(self) -> int:
        routes = KubeletServer(self._kubelet, self._shells, self._journal.record_shell).routes()
        routes += usage.UsageServer(self._kubelet, self._world).routes()
        return await _serve(routes, tls=self._credentials.server_tls(clients_need_certificate=True))

    async def _serve_exporters(self) -> None:
        port = await _serve(self._exporters.routes(), needs_token(self._credentials.scraper))
        self._stage.targets_url = f"http://127.0.0.1:{port}/targets"

    async def _install(self, kubelet_port: int) -> None:
        """What the cluster has before any drill: nodes, namespaces, volumes and the learner's access."""
        platform = [item for folder in ("tenants", "gpu-operator", "rbac") for item in manifests.read_folder(folder)]
        namespaces = [item for item in platform if item["kind"] == "Namespace"]
        # Made here so that the first pods need not wait for the controller that would make them.
        accounts = [
            {
                "apiVersion": "v1",
                "kind": "ServiceAccount",
                "metadata": {"name": "default", "namespace": objects.name(item)},
            }
            for item in namespaces
        ]
        await self._cluster.synced()
        # A claim that comes before its volume waits for the binder's next round.
        first = namespaces + [item for item in platform if item["kind"] == "PersistentVolume"]
        await asyncio.gather(self._kubelet.register(kubelet_port), self._cluster.deploy(first))
        await self._cluster.deploy(
            accounts + [item for item in platform if item not in first and item["kind"] != "DaemonSet"]
        )

    async def _create_drill(self) -> None:
        request, kube = self._request, self._cluster.kube
        spec = {"seed": request.seed} | ({"scenario": request.scenario} if request.scenario else {})
        drill = {"apiVersion": "gpudrill.io/v1alpha1", "kind": "Drill", "metadata": {"name": DRILL_NAME}, "spec": spec}
        async with asyncio.timeout(DRILL_SECONDS):
            for item in (*manifests.read_folder("crd"), drill):
                while True:
                    try:
                        await kube.create(item)
                        break
                    except ApiError as error:
                        if error.status not in (404, 429, 503):  # the kind is not being served yet
                            raise
                        await asyncio.sleep(0.05)

    async def _play_drill(self, progress: Callable[[str], None]) -> None:
        drills = self._operator.drills

        def status() -> dict[str, Any]:
            return dict((drills.get(DRILL_NAME) or {}).get("status", {}))

        def is_over() -> bool:
            return status().get("phase") in ("Running", "Failed")

        progress("Deploying the workloads")
        await wait_for(
            lambda: is_over() or objects.condition({"status": status()}, "WorkloadsReady").get("status") == "True",
            DRILL_SECONDS,
        )
        progress(f"Running the last {self._request.past_seconds // 60} minutes")
        await wait_for(is_over, DRILL_SECONDS)
        if status().get("phase") != "Running":
            raise LabError(status().get("message") or f"The drill was not ready after {DRILL_SECONDS} seconds.")

    async def _open_gateway(self) -> None:
        home, keys, journal, incident = self._home, self._credentials, self._journal, self._operator.incident
        assert incident is not None
        directory = self._stage.directory
        upstream = Upstream(self._control_plane.url, keys.oncall, keys.client_tls())
        facts, effects = ApiFacts(self._cluster, directory), ApiEffects(self._cluster, directory, self._fleet)
        proxy = KubernetesProxy(self._session, upstream, keys.gateway, journal, facts, effects)
        api_port = await _serve([web.route("*", "/{path:.*}", proxy.handle)], tls=keys.server_tls())
        routes = PrometheusProxy(
            self._session, self._prometheus.url, self._prometheus.authorization, keys.queries, journal
        ).routes()
        routes += [
            web.post("/ssh", SshServer(self._fleet, self._shells, journal).handle),
            web.post("/lab/{name}", self._service.handle),
        ]
        port = await _serve(routes, needs_token(keys.control, except_under="/prometheus/"))
        keys.write_kubeconfig(home.kubeconfig, f"https://127.0.0.1:{api_port}", "oncall", keys.gateway)
        workspace.write_manifests(home, incident.manifests.values())
        workspace.write_commands(home, self._request.programs["kubectl"])
        description = {"page": incident.page.model_dump()} if incident.page else {}
        self._service.description = description | {
            "kubeconfig": str(home.kubeconfig),
            "prometheus": f"http://127.0.0.1:{port}/prometheus/{keys.queries}",
            "workspace": str(home.workspace),
            "backend": "embedded",
            "nodes": self._request.nodes,
            "guided": self._request.mode == "guided",
            "content": self._request.content,
        }
        self._service.opened = Attempt(incident, self._library, journal, self._request)
        write_atomically(home.address, json.dumps({"port": port, "token": keys.control, **self._service.description}))


async def _serve(routes: Iterable[web.RouteDef], *middlewares: Middleware, tls: ssl.SSLContext | None = None) -> int:
    """Listen on a free loopback port, and return it."""
    app = web.Application(middlewares=middlewares, client_max_size=LARGEST_BODY)
    app.add_routes(routes)
    runner = web.AppRunner(app, access_log=None, handler_cancellation=True)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
    return int(runner.addresses[0][1])
