"""`/admin/evidence`: what lies behind the problems that workers report."""

from msgspec import Struct

from toolbus.model.evidence import Evidence
from toolbus.stores.catalog import Catalog
from toolbus_bridge.admin.routing import AdminRequest, Route, parameter
from toolbus_bridge.catalog.local_catalog import LocalCatalog

_QUERY = {"tool": parameter("Only the problems of this tool, or of the server behind it.")}


class ExplainedProblem(Struct):
    problem: str
    workers: list[str]
    """Those that report it. The evidence is that of the first."""
    evidence: Evidence


class ExplainedProblems(Struct):
    problems: list[ExplainedProblem]


@Route("GET", "/admin/evidence", query=_QUERY, errors={400: "A parameter is unknown."})
async def list_evidence(
    request: AdminRequest, catalog: LocalCatalog, store: Catalog
) -> ExplainedProblems:
    """List the last stderr lines of servers that are down, and the tracebacks of failed starts."""
    tool = request.filters(_QUERY).get("tool")
    links = [each.link for each in catalog.known_as(tool)] if tool else []
    found: dict[str, ExplainedProblem] = {}
    for worker in sorted(catalog.workers, key=lambda each: each.process):
        for problem, topic in zip(worker.problems, worker.topics, strict=False):
            is_wanted = not tool or tool in topic.tools or any(map(topic.covers, links))
            if is_wanted and (evidence := store.evidence_in(topic)):
                explained = found.setdefault(problem, ExplainedProblem(problem, [], evidence))
                explained.workers.append(worker.process)
    return ExplainedProblems(list(found.values()))
