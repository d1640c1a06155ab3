"""Why a call waits or failed, and what ails a tool. It is all worked out when an operator asks."""
