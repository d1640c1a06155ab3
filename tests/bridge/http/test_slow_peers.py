"""Clients that stall are closed, and neither honest slow ones nor a stop suffer for it."""

import asyncio
import json
import socket
import ssl
import time

from tests.rig import TOOLBUS, text
from tests.rig.raw_http import head, peers, post, still_open
from tests.rig.rig import Bridge
from tests.rig.services.authority import LOOPBACK, Authority

PROBE = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n"
LARGE = 12_000_000
"""More than the system's buffers take."""


async def bridges(rig):
    """A plain bridge, one with TLS, and how to connect to that."""
    rig.worker("sizes/large_tools.py")
    authority = Authority(rig.folder)
    config = rig.write("tls.toml", f'tls.cert = "{authority.issue("bridge", LOOPBACK)}"')
    plain, secure = rig.bridge(), rig.bridge("--config", config)
    secure.base = secure.base.replace("http:", "https:")
    secure.url = f"{secure.base}/mcp"
    context = ssl.create_default_context(cafile=authority.path)
    return await plain.offers("read"), await secure.offers("read"), {"ssl": context}


async def stalled_peers(connect, plain, secure, tls):
    upload = post("read", {"text": "x" * 200_000})
    stalled = {
        "silent": await connect(plain),
        "no handshake": await connect(secure),
        "half a handshake": await connect(secure, b"\x16\x03\x01\x02\x00\x01"),
        "only a handshake": await connect(secure, **tls),
        "half a head": await connect(plain, PROBE[:20]),
        "half a body": await connect(plain, upload[0], upload[1][:100_000]),
        "half a body, TLS": await connect(secure, upload[0], upload[1][:100], **tls),
        "half a chunk": await connect(plain, head("Transfer-Encoding: chunked"), b"ff\r\n{"),
        "never reads": await connect(plain, *post("read", {"size": LARGE})),
        "never reads, TLS": await connect(secure, *post("read", {"size": LARGE}), **tls),
        "half a second head": await connect(plain, PROBE),
        "a head by bytes": await connect(plain),
        "a body by bytes": await connect(plain, upload[0]),
    }
    await stalled["half a second head"].response()
    stalled["half a second head"].writer.write(PROBE[:20])
    trickling = asyncio.gather(
        stalled["a head by bytes"].trickle(PROBE[:-2] + b"A: " + b"a" * 1000, 1, 0.2),
        stalled["a body by bytes"].trickle(upload[1], 1, 0.2),
    )
    # A bridge accepts connections in order, so an answer shows that it has all of these.
    for bridge, options in ((plain, {}), (secure, tls)):
        await (await connect(bridge, PROBE, **options)).response()
    return stalled, trickling


async def all_closed(stalled):
    give_up_at = time.monotonic() + 80
    while left := await still_open(stalled.values()):
        assert time.monotonic() < give_up_at, [name for name in stalled if stalled[name] in left]
        await asyncio.sleep(1)


async def test_those_who_stall_are_closed_and_the_honest_are_not(rig):
    plain, secure, tls = await bridges(rig)
    with peers() as connect:
        idle = await connect(plain, PROBE)
        await idle.response()
        long_call = plain.begin("write", {"gate": "open", "text": "long"})
        start, body = post("read", {"text": "x" * 400_000})
        downloader = await connect(plain, *post("read", {"size": LARGE}))
        # A buffer of megabytes would hide from the bridge that this client is reading.
        own_end = downloader.writer.get_extra_info("socket")
        own_end.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 128 * 1024)
        await downloader.reader.readuntil(b"\r\n\r\n")
        stalled, trickling = await stalled_peers(connect, plain, secure, tls)
        uploader = await connect(plain, start)
        closing, rounds = asyncio.create_task(all_closed(stalled)), 0
        while not closing.done():
            uploader.writer.write(body[rounds * 2000 : (rounds + 1) * 2000])
            await downloader.reader.readexactly(30_000)
            rounds += 1
            await asyncio.sleep(0.5)
        await closing
        trickling.cancel()
        uploader.writer.write(body[rounds * 2000 :])
        assert text(json.loads((await uploader.response())[1])["result"]) == "400000"
        await downloader.reader.readexactly(LARGE - rounds * 30_000)
        idle.writer.write(PROBE)
        assert b" 200 " in (await idle.response())[0]
        rig.write("open", "")
        assert text(await long_call) == "4"


async def test_a_stop_finishes_calls_and_waits_for_no_stalled_peer(rig):
    plain, secure, tls = await bridges(rig)
    with peers() as connect:
        call = plain.begin("write", {"gate": "open", "text": "long"})
        stalled, trickling = await stalled_peers(connect, plain, secure, tls)
        await rig.noted(3)
        plain.popen.terminate()
        assert await secure.stop() == 0
        await all_closed({name: peer for name, peer in stalled.items() if peer.bridge is plain})
        rig.write("open", "")
        assert text(await call) == "4" and await plain.ended() == 0
        trickling.cancel()


async def test_headers_and_pipelines_have_an_end(rig):
    bridge = await rig.bridge().offers()
    long_field = b"A: " + b"a" * 2_000_000
    with peers() as connect:
        for parts in (
            (PROBE[:-2], long_field),
            (head("Transfer-Encoding: chunked"), b"0\r\n", long_field),
            (PROBE * 500,),
        ):
            peer = await connect(bridge, *parts)
            # Well before a silent client would be closed.
            await asyncio.wait_for(asyncio.gather(peer.reader.read(), return_exceptions=True), 15)
        peer = await connect(bridge, PROBE * 50)
        for _ in range(50):
            assert b" 200 " in (await peer.response())[0]


async def test_silent_connections_give_way_when_files_run_short(rig):
    rig.worker("sizes/large_tools.py")
    command = ["sh", "-c", 'ulimit -n 128 && exec "$@"', "sh", *TOOLBUS, "bridge", *rig.options]
    bridge = await rig.adopt(Bridge(command, rig.folder / "bridge.log")).offers("read")
    call = bridge.begin("write", {"gate": "open", "text": "long"})
    await rig.noted()
    with peers() as connect:
        for _ in range(10):
            for _ in range(20):
                await connect(bridge)
            assert text(await bridge.call("read")) == "0"
        rig.write("open", "")
        assert text(await call) == "4"
