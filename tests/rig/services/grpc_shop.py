"""A real gRPC server on loopback for the protos in tests/fixtures. Its methods echo by default."""

import functools
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.rpc import status_pb2
from grpc_reflection.v1alpha import reflection, reflection_pb2
from grpc_status import rpc_status

from tests.rig.rig import FIXTURES

SERVICES = ("shop.v1.Orders", "shop.v1.Plain")
_ALL = ("shop.proto", "old_shop.proto", "coupon.proto")


@functools.cache
def descriptor_set(*names):
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "set.pb")
        options = [f"-I{FIXTURES / 'protos'}", "--include_imports", "--include_source_info"]
        command = [sys.executable, "-m", "grpc_tools.protoc", *options, f"-o{out}", *names]
        subprocess.run(command, check=True)
        return out.read_bytes()


@functools.cache
def _pool():
    pool, data = descriptor_pool.DescriptorPool(), descriptor_set(*_ALL)
    for file in descriptor_pb2.FileDescriptorSet.FromString(data).file:
        pool.Add(file)
    return pool


def new(name, **fields):
    return message_factory.GetMessageClass(_pool().FindMessageTypeByName(name))(**fields)


def abort(context, code, message="", *details):
    status = status_pb2.Status(code=grpc.StatusCode[code].value[0], message=message)
    for each in details:
        status.details.add().Pack(each)
    context.abort_with_status(rpc_status.to_status(status))


def failing(*status):
    return lambda _, context: abort(context, *status)


@dataclass
class Received:
    method: str
    request: object
    metadata: dict
    seconds_left: float
    ended: threading.Event


class Shop:
    def __init__(self, services=SERVICES, versions=("v1",), tls=None, options=()):
        self.services, self.versions = services, versions
        self._tls, self._options, self.port = tls, options, 0
        self.acts = {}
        """By a method's name, what it does in place of an echo."""
        self.received = []
        self.on_reflection = lambda version, request, context: None
        self.edit_files = lambda request, files: files
        self.start()

    def start(self):
        server = self._server = grpc.server(ThreadPoolExecutor(8), options=self._options)
        for name in self.services:
            methods = _pool().FindServiceByName(name).methods
            self._serve(name, {each.name: self._handler(each) for each in methods})
        for version in self.versions:
            handler = grpc.stream_stream_rpc_method_handler(
                functools.partial(self._reflect, version),
                reflection_pb2.ServerReflectionRequest.FromString,
                reflection_pb2.ServerReflectionResponse.SerializeToString,
            )
            self._serve(_reflection(version), {"ServerReflectionInfo": handler})
        place = f"127.0.0.1:{self.port}"
        self.port = (
            server.add_secure_port(place, self._tls)
            if self._tls
            else server.add_insecure_port(place)
        )
        self.url = f"http{'s' * bool(self._tls)}://127.0.0.1:{self.port}"
        server.start()

    def stop(self):
        self._server.stop(None).wait()

    def _serve(self, name, handlers):
        self._server.add_generic_rpc_handlers(
            [grpc.method_handlers_generic_handler(name, handlers)]
        )

    def _handler(self, method):
        def handle(request, context):
            metadata, ended = dict(context.invocation_metadata()), threading.Event()
            context.add_callback(ended.set)
            context.ended = ended
            left = context.time_remaining()
            self.received.append(Received(method.name, request, metadata, left, ended))
            return self.acts.get(method.name, lambda *_: request)(request, context)

        kind = "stream" if method.server_streaming else "unary"
        return getattr(grpc, f"unary_{kind}_rpc_method_handler")(
            handle,
            message_factory.GetMessageClass(method.input_type).FromString,
            lambda reply: reply if isinstance(reply, bytes) else reply.SerializeToString(),
        )

    def _reflect(self, version, requests, context):
        servicer = reflection.ReflectionServicer([*self.services, _reflection(version)], _pool())
        for request in requests:
            self.on_reflection(version, request, context)
            [response] = servicer.ServerReflectionInfo([request], context)
            if data := response.file_descriptor_response.file_descriptor_proto:
                files = [descriptor_pb2.FileDescriptorProto.FromString(each) for each in data]
                data[:] = [each.SerializeToString() for each in self.edit_files(request, files)]
            yield response


def _reflection(version):
    return f"grpc.reflection.{version}.ServerReflection"
