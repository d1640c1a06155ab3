import contextlib
import json
import shutil
import signal

import nats

from tests.rig.processes import Process, free_port, program


class Broker(Process):
    """A nats-server. `config` and `jetstream` are lines of its file, or None for no JetStream."""

    def __init__(self, folder, name="nats-server", config="", jetstream="", env=None):
        folder.mkdir(parents=True, exist_ok=True)
        self.port, self.data = free_port(), folder / "data"
        self.url = f"nats://127.0.0.1:{self.port}"
        self._file, self._head = folder / "nats.conf", f"listen: 127.0.0.1:{self.port}\n"
        if jetstream is not None:
            self._head += f'jetstream {{\nstore_dir: "{self.data}"\n{jetstream}\n}}\n'
        self._file.write_text(f"{self._head}{config}\n")
        super().__init__([program(name), "-c", self._file], folder / "nats.log", env)

    async def reload(self, config):
        times = self.log.count("Reloaded server configuration") + 1
        self._file.write_text(f"{self._head}{config}\n")
        self.popen.send_signal(signal.SIGHUP)
        await self.logged("Reloaded server configuration", times)

    def wipe(self):
        shutil.rmtree(self.data)

    @contextlib.asynccontextmanager
    async def jetstream(self, **login):
        async with await nats.connect(self.url, **login) as client:
            yield client.jetstream()

    async def queued(self, namespace, **login):
        """How many calls each subject of the queues holds."""
        held = {}
        async with self.jetstream(**login) as js:
            # A shared broker has more streams than one page lists.
            query = json.dumps({"subject": f"{namespace}.>"}).encode()
            for name in (await js._api_request("$JS.API.STREAM.NAMES", query))["streams"] or ():
                if name.startswith(f"{namespace}_calls"):
                    held |= (await js.stream_info(name, ">")).state.subjects or {}
        return held
