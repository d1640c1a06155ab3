"""The work queues, in which calls wait for a worker."""
