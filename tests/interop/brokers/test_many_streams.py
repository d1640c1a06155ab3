"""nats-server names at most 1,024 streams in one answer."""

from tests.rig.setups.limited import limited_rig, opened
from toolbus.model.envelopes import Link
from toolbus.model.policy import Policy


async def test_a_queue_is_found_beyond_the_first_page_of_names(tmp_path):
    link = Link("pay", "1.0.0", Policy())
    async with limited_rig(tmp_path, "nats-server-current", "") as rig, opened(rig) as bus:
        await bus.queue.open(link)
        for number in range(1030):
            name = bus.subjects.queue_store(f"{number:04}")
            subjects = [bus.subjects.calls(">", f"{number:04}")]
            config = {"name": name, "subjects": subjects, "storage": "memory"}
            await bus.connection.api(f"STREAM.CREATE.{name}", config)
        names = [stream.name for stream in await bus.queue.streams()]
        assert len(set(names)) == 1031
        assert bus.queue.stream_of(link.lane).name in names
