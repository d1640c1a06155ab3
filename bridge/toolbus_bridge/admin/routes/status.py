"""`/admin/status`."""

from toolbus_bridge.admin.routing import AdminRequest, Route
from toolbus_bridge.operations.health.verdict import Assessor, Verdict


@Route("GET", "/admin/status")
async def get_status(request: AdminRequest, assessor: Assessor) -> Verdict:
    """Say whether the bus is healthy, and what is wrong. It answers without the broker too."""
    return await assessor.verdict()
