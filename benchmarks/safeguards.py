"""What tokens, the audit log and encryption each cost."""

import json
import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import jwt
from cryptography.hazmat.primitives.asymmetric import rsa

from benchmarks.harness.client import Scenario
from benchmarks.harness.rounds import compare
from benchmarks.harness.setups import running
from benchmarks.harness.table import FIGURES, cells, print_head, print_row

UNAUDITED = "[tools.echo]\nrisk = 0\n"


@contextmanager
def issuer() -> Iterator[tuple[str, str]]:
    """Serve a key on loopback. Gives the config that trusts it, and a token that it signed."""
    key = rsa.generate_private_key(65537, 2048)
    public = jwt.get_algorithm_by_name("RS256").to_jwk(key.public_key(), as_dict=True)

    class Keys(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"keys": [public]}).encode())

        def log_message(self, *_: object) -> None:
            pass

    with HTTPServer(("127.0.0.1", 0), Keys) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        config = f'[jwt]\nissuer = "{url}"\njwks_url = "{url}"\naudience = "bench"\n'
        claims = {"iss": url, "aud": "bench", "sub": "load", "roles": ["operator"]}
        try:
            yield config, jwt.encode(claims | {"exp": time.time() + 86400}, key, "RS256")
        finally:
            server.shutdown()


def report(rounds: int, seconds: float) -> None:
    with ExitStack() as stack:
        trust, signed = stack.enter_context(issuer())
        token = secrets.token_hex(32)
        caller = f'[callers.load]\ntokens = ["{token}"]\n'
        encryption = f'[encryption]\nkeys = ["{secrets.token_hex(32)}"]\n'
        variants = {
            "None": (UNAUDITED, ""),
            "A static token": (UNAUDITED + caller, token),
            "A JWT (RS256)": (UNAUDITED + trust, signed),
            "Audit": ("", ""),
            "Encryption": (UNAUDITED + encryption, ""),
            "JWT, audit and encryption": (trust + encryption, signed),
        }
        entrants = {
            name: (stack.enter_context(running("bus", config)), Scenario(name, token=credential))
            for name, (config, credential) in variants.items()
        }
        results = compare(entrants, rounds, seconds)
    print_head(["Safeguard"], ["Calls/s", "To none", *FIGURES])
    for name, figures in results.items():
        print_row(name, *cells(figures, results["None"]))
