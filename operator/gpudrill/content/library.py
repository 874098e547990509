"""All the content of a lab: what ships with gpudrill, with a site's own files laid over it."""

import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from gpudrill.content import checks, manifests, variables
from gpudrill.content.files import ContentError, Document, load_yaml
from gpudrill.content.runbook import Runbook, is_runbook, read_runbook
from gpudrill.content.scenario import SCENARIO_VERSION, Layer, Scenario
from gpudrill.schema import objects
from gpudrill.schema.errors import UsageError, choose, suggest
from gpudrill.schema.model import Item, fold
from gpudrill.schema.objects import Object
from gpudrill.sim.parameters import PARAMETERS, SIMULATED

SUFFIXES = (".yaml", ".yml", ".md")
MOST_FILES = 2000


@dataclass
class Library:
    site: Scenario  # the healthy lab
    scenarios: dict[str, Scenario]  # each with its site's and page's layers merged in
    runbooks: dict[str, Runbook]
    workloads: dict[str, Object]
    sources: dict[str, Path]  # each scenario's file
    own: set[str]  # the scenarios that came from the site's files

    def scenario(self, name: str) -> tuple[str, Scenario]:
        found = choose("scenario", name, self.scenarios)
        return found, self.scenarios[found]

    def runbook(self, page: str) -> Runbook:
        return self.runbooks[choose("page", page, self.runbooks)]

    def pick(self, seed: int, page: str | None = None) -> str:
        wanted = self.runbook(page).rules.page if page else None
        names = sorted(name for name, scenario in self.scenarios.items() if wanted in (None, scenario.page))
        if not names:
            raise UsageError(f"The page {wanted} has no scenario. `gpudrill scenario list` shows those that exist.")
        return variables.chance(seed, "scenario").choice(names)


def backends(scenario: Scenario) -> list[str]:
    """Where a scenario can run, which follows from the causes that it injects."""
    needed = [PARAMETERS[step.set.parameter].backends for step in scenario.steps if step.set]
    return [backend for backend in SIMULATED if all(backend in allowed for allowed in needed)]


@dataclass
class _Files:
    """Content as read, before it is put together. Pages are keyed in lower case."""

    sites: list[tuple[Document, Layer]] = field(default_factory=list)
    pages: dict[str, tuple[Document, Layer]] = field(default_factory=dict)
    scenarios: dict[str, tuple[Document, Scenario]] = field(default_factory=dict)
    runbooks: dict[str, Runbook] = field(default_factory=dict)
    workloads: dict[str, Document] = field(default_factory=dict)

    def read(self, path: Path, *, strictly: bool = False) -> None:
        if path.suffix.lower() == ".md":
            if (
                strictly
                or is_runbook(path)
                or (path.parent.name.lower() == "runbooks" and path.stem.lower() != "readme")
            ):
                runbook = read_runbook(path)
                checks.check_runbook(runbook)
                _add(self.runbooks, runbook.rules.page.lower(), runbook, path)
            return
        documents = load_yaml(path)
        if documents and all(isinstance(found.data, dict) and "apiVersion" in found.data for found in documents):
            for document in documents if path.stem != "kustomization" else ():
                checks.check_manifest(document, tenant_namespaces())
                _add(self.workloads, objects.name(document.data), document, path)
            return
        if len(documents) != 1:
            raise ContentError(path, 1, f"a scenario is one YAML document, and this file has {len(documents)}.")
        self._read_layer(documents[0], path.stem.strip().lower())

    def _read_layer(self, document: Document, stem: str) -> None:
        version = (
            next((value for key, value in document.data.items() if fold(key) == "version"), None)
            if isinstance(document.data, dict)
            else None
        )
        if isinstance(version, int) and version > SCENARIO_VERSION:
            document.fail(
                ("version",),
                f"format {version} is newer than this gpudrill, which reads {SCENARIO_VERSION}. Upgrade gpudrill.",
            )
        if stem == "_site":
            self.sites.append((document, document.parse(Layer)))
        elif stem == "_page":
            layer = document.parse(Layer)
            if not layer.page:
                document.fail((), "the key 'page' is missing.")
            _add(self.pages, fold(layer.page), (document, layer), document.path)
        else:
            _add(self.scenarios, stem, (document, document.parse(Scenario)), document.path)


def _add(found: dict[str, Item], name: str, item: Item, path: Path) -> None:
    if name in found:
        raise ContentError(path, None, f"another file already defines {name!r}.")
    found[name] = item


@functools.cache
def tenant_namespaces() -> tuple[str, ...]:
    return tuple(objects.name(item) for item in manifests.read_folder("tenants") if item["kind"] == "Namespace")


def _read(*places: Path) -> _Files:
    files = _Files()
    for place in places:
        if not place.exists():
            raise UsageError(f"{place} does not exist. Give a folder of scenarios and runbooks, or one such file.")
        paths = [place] if not place.is_dir() else list(itertools.islice(content_in(place), MOST_FILES + 1))
        if not paths or len(paths) > MOST_FILES:
            amount = f"more than {MOST_FILES}" if paths else "no"
            raise UsageError(
                f"{place} holds {amount} .yaml or .md files. Give the folder of your scenarios and runbooks."
            )
        for path in sorted(paths):
            files.read(path)
    return files


def content_in(folder: Path) -> Iterator[Path]:
    for path in folder.rglob("*"):
        hidden = any(part.startswith((".", "~$", "__MACOSX")) for part in path.relative_to(folder).parts)
        if path.suffix.lower() in SUFFIXES and not hidden and path.is_file():
            yield path


def folder_of(file: Path) -> Path | None:
    """The content folder that a file belongs to, if it is laid out as gpudrill's own is."""
    return next(
        (folder.parent for folder in file.absolute().parents[:2] if folder.name in ("fault_scenarios", "runbooks")),
        None,
    )


def load(content: Path | None = None, file: Path | None = None) -> Library:
    """`file` is one more file to lay over the content."""
    shipped = _read(*(manifests.DATA / name for name in ("fault_scenarios", "runbooks", "manifests/workloads")))
    own = _Files() if content is None or content.resolve() == manifests.DATA else _read(content)
    if file and not (content and content.resolve() in file.resolve().parents and content.resolve() != manifests.DATA):
        own.read(file, strictly=True)
    sites = shipped.sites + [site for site in own.sites if site[1] != shipped.sites[0][1]]
    pages, alerts = shipped.pages | own.pages, {name.lower(): name for name in manifests.alert_names()}
    runbooks = {}
    for page, runbook in (shipped.runbooks | own.runbooks).items():
        if page not in alerts:
            raise ContentError(
                runbook.path, 1, f"no alert rule is named {runbook.rules.page!r}. {suggest(page, alerts.values())}"
            )
        runbooks[alerts[page]] = replace(runbook, rules=runbook.rules.model_copy(update={"page": alerts[page]}))
    workloads = {name: document.data for name, document in (shipped.workloads | own.workloads).items()}
    daemons = [objects.key(item) for item in manifests.read_folder("gpu-operator") if item["kind"] == "DaemonSet"]
    scenarios = {}
    for name, (document, top) in sorted((shipped.scenarios | own.scenarios).items()):
        page = alerts.get(fold(top.page), top.page)
        if page not in runbooks:
            document.fail(("page",), f"there is no runbook for the page {top.page!r}. {suggest(top.page, runbooks)}")
        causes = [cause.cause for cause in runbooks[page].rules.causes]
        if top.cause not in causes:
            if name not in own.scenarios and page.lower() in own.runbooks:
                continue  # the site's runbook does not teach this cause
            document.fail(
                ("cause",), f"the runbook for {page} has no cause {top.cause!r}. {suggest(top.cause, causes)}"
            )
        layers = [*sites, *([pages[page.lower()]] if page.lower() in pages else [])]
        scenario = scenarios[name] = top.over(*(layer for _, layer in layers)).model_copy(update={"page": page})
        if not scenario.paged_for:
            document.fail((), "the key 'paged_for' is missing: say which role the alert names.")
        check = checks.ScenarioCheck(name, scenario, workloads, daemons)
        for source, layer in ((document, top), *layers):
            check.layer(source, layer)
        check.runbook(runbooks[page])
    site = Scenario(version=1, page="", cause="", title="").over(*(layer for _, layer in sites))
    sources = {name: document.path for name, (document, _) in (shipped.scenarios | own.scenarios).items()}
    return Library(site, scenarios, runbooks, workloads, sources, set(own.scenarios))
