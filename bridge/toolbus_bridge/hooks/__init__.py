"""An operator's own rules on calls. `calls/steps/hooks.py` puts them on the path."""
