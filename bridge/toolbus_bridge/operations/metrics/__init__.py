"""The counts as metrics, alerts and an overview."""
