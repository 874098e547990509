"""What a request to the API server is about, read from its method, path and headers."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

_PATH = re.compile(
    r"/(?:api/v1|apis/(?P<group>[^/]+)/[^/]+)(?:/namespaces/(?P<namespace>[^/]+))?"
    r"/(?P<resource>[^/]+)(?:/(?P<name>[^/]+))?(?:/(?P<subresource>[^/]+))?/?"
)
# Other kubectl commands fetch objects without showing them.
_SHOWING = ("get", "describe", "events", "top", "wait", "rollout", "edit", "cluster-info")
_VERBS = {"GET": "get", "POST": "create", "PUT": "replace", "PATCH": "patch", "DELETE": "delete"}


@dataclass(frozen=True, slots=True)
class ApiRequest:
    method: str
    group: str
    namespace: str
    resource: str
    name: str
    subresource: str
    query: Mapping[str, str]
    kubectl: str  # such as `kubectl get`, when kubectl sent it
    session: str | None
    view: str | None = None  # how kubectl will print a table, where that is known

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name

    @property
    def shows_objects(self) -> bool:
        verb = self.kubectl.split()[1:2]
        return self.method == "GET" and not self.subresource and (not verb or verb[0] in _SHOWING)

    @property
    def streams(self) -> bool:
        return self.query.get("watch") in ("true", "1") or self.query.get("follow") == "true"

    @property
    def selected_node(self) -> str | None:
        found = re.search(r"spec\.nodeName==?([^,]+)", self.query.get("fieldSelector", ""))
        return found[1] if found else None

    @property
    def lists_everywhere(self) -> bool:
        return not (self.namespace or self.name or self.query.get("labelSelector") or self.selected_node)

    def describe(self) -> str:
        """The command, as near as the request tells it. Output flags and pipes stay on the workstation."""
        verb = self.kubectl or f"api {_VERBS.get(self.method, self.method)}"
        hides_kind = verb.split()[-1] in ("drain", "cordon", "uncordon", "logs") and self.resource in ("nodes", "pods")
        what = self.name if hides_kind and self.name else "/".join(filter(None, [self.resource, self.name]))
        words = [verb, self.name if {self.resource, self.resource[:-1]} & set(verb.split()) else what]
        if self.namespace:
            words += ["-n", self.namespace]
        elif not self.name and self.resource in ("pods", "jobs", "deployments", "events", "daemonsets", "services"):
            words.append("-A")
        for flag, parameter in (("-l", "labelSelector"), ("--field-selector", "fieldSelector")):
            if self.query.get(parameter):
                words += [flag, self.query[parameter]]
        return " ".join(filter(None, words))


def parse(
    method: str, path: str, query: Mapping[str, str], headers: Mapping[str, str], view: str | None = None
) -> ApiRequest | None:
    """None for discovery and the like, which is about no object."""
    if not (found := _PATH.fullmatch(path)):
        return None
    parts = {name: value or "" for name, value in found.groupdict().items()}
    kubectl, session = headers.get("Kubectl-Command", ""), headers.get("Kubectl-Session")
    return ApiRequest(method, query=query, kubectl=kubectl, session=session, view=view, **parts)
