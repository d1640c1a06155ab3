"""Write tools as typed functions, and serve them with `toolbus worker`."""

from toolbus.config.values import nearest
from toolbus.model.examples import Example
from toolbus.text import terms
from toolbus_workers.sources.python import readers
from toolbus_workers.sources.python.context import Context
from toolbus_workers.sources.python.hints.schemas import Secret
from toolbus_workers.sources.python.results import Audio, File, Image
from toolbus_workers.sources.python.section import Section
from toolbus_workers.sources.python.toolset import Toolset

__all__ = [
    "Audio",
    "Context",
    "Example",
    "File",
    "Image",
    "Secret",
    "Section",
    "Toolset",
    "nearest",
    "readers",
    "terms",
]
