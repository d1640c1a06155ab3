import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import jwt
from cryptography.hazmat.primitives.asymmetric import ec

AUDIENCE = "toolbus"


def new_key():
    return ec.generate_private_key(ec.SECP256R1())


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        document = self.server.documents.get(self.path)
        self.send_response(503 if self.server.is_away else 404 if document is None else 200)
        self.end_headers()
        self.wfile.write(document if isinstance(document, bytes) else json.dumps(document).encode())

    def log_message(self, *_):
        pass


class Issuer(ThreadingHTTPServer):
    """An authorization server on loopback: its metadata, its keys, and tokens signed with them."""

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"http{'s' * bool(tls)}://127.0.0.1:{self.server_address[1]}"
        self.asked, self.is_away, self.private = [], False, {}
        about = {"issuer": self.url, "jwks_uri": f"{self.url}/keys"}
        self.documents = {"/.well-known/openid-configuration": about, "/keys": {"keys": []}}
        self.publish("first")
        self.toml = f'[jwt]\nissuer = "{self.url}"\naudience = "{AUDIENCE}"\n'
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def publish(self, kid, key=None, algorithm="ES256", **more):
        key = self.private[kid] = key or new_key()
        public = jwt.get_algorithm_by_name(algorithm).to_jwk(key.public_key(), as_dict=True)
        self.documents["/keys"]["keys"].append(public | {"kid": kid} | more)

    def withdraw(self, kid):
        keys = self.documents["/keys"]["keys"]
        keys[:] = [key for key in keys if key["kid"] != kid]

    def token(self, kid="first", key=None, algorithm="ES256", **claims):
        """A claim that is given as None is left out."""
        usual = {"iss": self.url, "aud": AUDIENCE, "sub": "ada", "exp": time.time() + 7200}
        claims = {name: value for name, value in (usual | claims).items() if value is not None}
        return jwt.encode(claims, key or self.private[kid], algorithm, kid and {"kid": kid})

    @property
    def fetches(self):
        return self.asked.count("/keys")

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
