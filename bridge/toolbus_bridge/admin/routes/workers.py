"""`/admin/workers`."""

from toolbus_bridge.admin.routing import AdminRequest, Route
from toolbus_bridge.operations.diagnosis.workers import WorkerInspector, WorkerList


@Route("GET", "/admin/workers")
async def list_workers(request: AdminRequest, workers: WorkerInspector) -> WorkerList:
    """List the workers, with their tools, their problems and the calls that they hold."""
    return await workers.all()
