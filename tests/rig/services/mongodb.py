import contextlib
import subprocess
import time

import pymongo

from tests.rig.processes import free_port, program

PASSWORD = "hunter2"


class MongoDB:
    def __init__(self, port):
        self.port = port
        self.admin = pymongo.MongoClient(self.url("admin"), uuidRepresentation="standard")

    def url(self, user, database="shop", password=PASSWORD):
        return f"mongodb://{user}:{password}@127.0.0.1:{self.port}/{database}?authSource=admin"

    def add_user(self, name, *roles):
        self.admin.admin.command("createUser", name, pwd=PASSWORD, roles=roles)


@contextlib.contextmanager
def mongodb_server(folder):
    port = free_port()
    options = f"--auth --bind_ip 127.0.0.1 --port {port} --nounixsocket --dbpath . --logpath log"
    small = "--wiredTigerCacheSizeGB 0.25 --setParameter diagnosticDataCollectionEnabled=false"
    command = [program("mongod"), *options.split(), *small.split()]
    with subprocess.Popen(command, cwd=folder) as process:
        try:
            _add_first_user(port, process)
            server = MongoDB(port)
            with server.admin:
                yield server
        finally:
            process.kill()


def _add_first_user(port, process):
    """A server without users lets anyone on loopback add one."""
    end = time.monotonic() + 60
    with pymongo.MongoClient("127.0.0.1", port, serverSelectionTimeoutMS=500) as client:
        while True:
            with contextlib.suppress(pymongo.errors.ServerSelectionTimeoutError):
                return client.admin.command("createUser", "admin", pwd=PASSWORD, roles=["root"])
            assert process.poll() is None and time.monotonic() < end, "MongoDB did not start"
