"""Core NATS: the socket, its requests and its subscriptions. It knows nothing of streams."""
