"""The methods of gRPC services, served as tools. It needs the extra `grpc`."""

import os

# gRPC would write a line of its own, past our log, for each closed connection and failed handshake.
os.environ.setdefault("GRPC_VERBOSITY", "ERROR")
