"""NATS itself: the connection, streams, buckets and messages. No other code imports nats."""
