"""The parts of a lab that are the same on every backend: the model, Prometheus, the journal and the gateway."""

import asyncio
import time

import aiohttp
from aiohttp import web

from gpudrill.content.library import Library
from gpudrill.controller.incident import Incident
from gpudrill.gateway.api_effects import ApiEffects
from gpudrill.gateway.api_facts import ApiFacts
from gpudrill.gateway.api_proxy import KubernetesProxy, Upstream
from gpudrill.gateway.journal import Journal
from gpudrill.gateway.prometheus_proxy import PrometheusProxy
from gpudrill.gateway.real_exec import RealExec
from gpudrill.gateway.ssh import SshServer
from gpudrill.kube.cluster import Cluster
from gpudrill.kube.directory import Directory
from gpudrill.kube.listening import LOOPBACK, Address, needs_token, serve
from gpudrill.lab.access import Access
from gpudrill.lab.attempt import Attempt
from gpudrill.lab.children import Children
from gpudrill.lab.credentials import Credentials
from gpudrill.lab.exporters import Exporters
from gpudrill.lab.fleet import ModelFleet
from gpudrill.lab.home import Home
from gpudrill.lab.proctor import service_for
from gpudrill.lab.prometheus import Prometheus
from gpudrill.lab.request import Request
from gpudrill.lab.stage import Kubelets, LabStage
from gpudrill.nodeshell.remote import RunsShells
from gpudrill.schema.facts import gpu_subject
from gpudrill.sim.fleet import plan_fleet
from gpudrill.sim.world import Launcher, World

CHECK_SECONDS = 0.5


class Core:
    def __init__(
        self,
        home: Home,
        request: Request,
        library: Library,
        children: Children,
        credentials: Credentials,
        cluster: Cluster,
        launch: Launcher,
    ) -> None:
        self._request = request
        self._library = library
        self._children = children
        self._credentials = credentials
        self._cluster = cluster
        self._session = aiohttp.ClientSession(
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=10),
            connector=aiohttp.TCPConnector(limit=0),
            skip_auto_headers=("Accept-Encoding",),
        )
        self._present = time.time()
        self.world = World(plan_fleet(request.nodes), request.seed, self._present - request.past_seconds, launch)
        self.directory = Directory(cluster)
        self.directory.gpus_by_uuid = {
            gpu.uuid: gpu_subject(host.name, gpu.index) for host in self.world.hosts.values() for gpu in host.gpus
        }
        self.fleet = ModelFleet(self.world)
        self.journal = Journal(self.directory, self.fleet.user_of)
        self.exporters = Exporters(self.world, cluster)
        self.prometheus = Prometheus(home, children, credentials, self._session)

    def stage(self, kubelets: Kubelets) -> LabStage:
        return LabStage(
            self.world, self._cluster, self.directory, kubelets, self.exporters, self.prometheus, self._present
        )

    async def watch_children(self) -> None:
        while True:
            self._children.check()
            await asyncio.sleep(CHECK_SECONDS)

    async def serve_exporters(self, stage: LabStage) -> None:
        port = await serve(self.exporters.routes(), needs_token(self._credentials.scraper))
        stage.targets_url = f"http://127.0.0.1:{port}/targets"

    async def open_gateway(
        self,
        stage: LabStage,
        incident: Incident,
        upstream: Upstream,
        shells: RunsShells,
        real_exec: RealExec | None = None,
        at: tuple[Address, Address] = (LOOPBACK, LOOPBACK),
    ) -> Access:
        """`at` is where to serve Kubernetes, and where the rest."""
        keys, journal, prometheus = self._credentials, self.journal, self.prometheus
        facts, effects = ApiFacts(self._cluster, self.directory), ApiEffects(self._cluster, self.directory, self.fleet)
        proxy = KubernetesProxy(self._session, upstream, keys.gateway, journal, facts, effects, real_exec)
        api_port = await serve([web.route("*", "/{path:.*}", proxy.handle)], tls=keys.server_tls(), at=at[0])
        attempt = Attempt(incident, self._library, journal, self._request)
        make_service = service_for(self._request)
        service = make_service(stage, self._children, journal.entries, attempt, list(incident.manifests.values()))
        routes = [
            *PrometheusProxy(self._session, prometheus.url, prometheus.authorization, keys.queries, journal).routes(),
            web.post("/ssh", SshServer(self.fleet, shells, journal).handle),
            web.post("/lab/{name}", service.handle),
        ]
        port = await serve(routes, needs_token(keys.control, except_under="/prometheus/"), at=at[1])
        return Access(api_port, port, keys.ca.read_text(), keys.gateway, keys.control, keys.queries)
