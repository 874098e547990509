"""Reads pods, events and logs with the learner's own kubeconfig. The gateway journals each as it would kubectl's."""

import base64
import json
import re
import ssl
from pathlib import Path

import aiohttp
import yaml

from gpudrill.gateway.tables import token_for
from gpudrill.lab.access import CONTEXT
from gpudrill.schema.errors import LabError, UsageError
from gpudrill.schema.objects import Object

MOST_ROWS = 200
MOST_EVENTS = 2000
LOG_LINES = 200
_TABLE = "application/json;as=Table;v=v1;g=meta.k8s.io"
_COLUMNS = {
    "pods": ("Name", "Ready", "Status", "Restarts", "Age", "Node"),
    "events": ("Last Seen", "Type", "Reason", "Object", "Message"),
}


class Cluster:
    def __init__(self, session: aiohttp.ClientSession, kubeconfig: Path) -> None:
        self._session = session
        self._kubeconfig = kubeconfig

    async def pods(self, namespace: str, after: str) -> Object:
        """`after` is the `next` of the page before."""
        query = {"limit": str(MOST_ROWS), "continue": after}
        table = json.loads(await self._get("get", f"{_name(namespace)}/pods", query, _TABLE))
        return _shown("pods", table) | {"next": table["metadata"].get("continue", "")}

    async def events(self, namespace: str) -> Object:
        query = {"limit": str(MOST_EVENTS), "includeObject": "Object"}
        table = json.loads(await self._get("get", f"{_name(namespace)}/events", query, _TABLE))
        table["rows"] = sorted(table["rows"] or [], key=lambda row: _when(row["object"]), reverse=True)
        return _shown("events", table) | {"cut": bool(table["metadata"].get("continue"))}

    async def log(self, namespace: str, pod: str, container: str, *, previous: bool) -> str:
        query = {"tailLines": str(LOG_LINES), "container": container, "previous": str(previous).lower()}
        return await self._get("logs", f"{_name(namespace)}/pods/{_name(pod)}/log", query, "*/*")

    async def _get(self, verb: str, path: str, query: dict[str, str], accept: str) -> str:
        server, token, tls = self._credentials()
        headers = {"Authorization": f"Bearer {token}", "Accept": accept, "Kubectl-Command": f"console {verb}"}
        given = {name: value for name, value in query.items() if value}
        try:
            async with self._session.get(
                f"{server}/api/v1/namespaces/{path}", params=given, headers=headers, ssl=tls
            ) as reply:
                text = (await reply.read()).decode(errors="replace")
        except (aiohttp.ClientError, TimeoutError) as error:
            raise LabError(f"The lab's API server did not answer ({error}). See `gpudrill status`.") from None
        if not reply.ok:
            raise UsageError(json.loads(text)["message"] if reply.content_type == "application/json" else text)
        return text

    def _credentials(self) -> tuple[str, str, ssl.SSLContext]:
        """The lab wrote JSON, but `kubectl config` may have rewritten it as YAML since."""
        try:
            config = yaml.safe_load(self._kubeconfig.read_text())
            cluster = next(found["cluster"] for found in config["clusters"] if found["name"] == CONTEXT)
            user = next(found["user"] for found in config["users"] if found["name"] == "oncall")
            authority = base64.b64decode(cluster["certificate-authority-data"]).decode()
            token = token_for(user["token"], "wide")  # the Node column is shown, and labels are not
            return cluster["server"], token, ssl.create_default_context(cadata=authority)
        except (OSError, ValueError, LookupError, TypeError, StopIteration, yaml.YAMLError):
            raise LabError(f"{self._kubeconfig} no longer leads to the lab.") from None


def _name(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9]([-.a-z0-9]*[a-z0-9])?", text):
        raise UsageError(f"{text!r} cannot be the name of a namespace or a pod.")
    return text


def _when(event: Object) -> str:
    return str((event.get("series") or {}).get("lastObservedTime") or event.get("lastTimestamp") or event["eventTime"])


def _shown(resource: str, table: Object) -> Object:
    names = [column["name"] for column in table["columnDefinitions"]]
    kept = [names.index(name) for name in _COLUMNS[resource]]
    return {
        "columns": _COLUMNS[resource],
        "rows": [[row["cells"][index] for index in kept] for row in table["rows"] or []],
    }
