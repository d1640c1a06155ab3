"""`/admin/storage`."""

from toolbus.stores.disk import Disk
from toolbus_bridge.admin.routing import AdminRequest, Route
from toolbus_bridge.operations.storage import Storage, read_storage


@Route("GET", "/admin/storage")
async def get_storage(request: AdminRequest, disk: Disk) -> Storage:
    """Each store's use of its budget, who has put the most there, and how to make room."""
    return await read_storage(disk)
