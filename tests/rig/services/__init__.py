"""Stand-ins and real programs for what toolbus talks to."""
