"""`web_search` and `kb_search`. They take and give the same, so one can fall back to the other."""

import os
from typing import Annotated

import msgspec

from toolbus_workers import Context, Section, Toolset, readers
from toolbus_workers.builtin.search.hits import MAX_HITS, Hits
from toolbus_workers.builtin.search.knowledge import KnowledgeBase
from toolbus_workers.builtin.search.services import BRAVE_URL, Brave, Searxng, Service
from toolbus_workers.builtin.urls import private_url, web_url

KEYS: dict[str, readers.Reader] = {
    # These may hold secrets, and a reader's error quotes the value. So they are checked below.
    "searxng_url": str,
    "brave_key": str,
    "brave_url": str,
    "folder": readers.text,
    "rescan": readers.duration("0s", "7d"),
}

Query = Annotated[
    str,
    msgspec.Meta(
        pattern=r"\S",
        max_length=400,
        description="The words to look for, in any language. Plain text, without operators.",
    ),
]
Limit = Annotated[
    int, msgspec.Meta(ge=1, le=MAX_HITS, description="How many hits to return at most.")
]


def toolset(section: Section) -> Toolset:
    tools = Toolset()
    service, knowledge = _service(section), _knowledge(section)
    if not (service or knowledge):
        raise section.mistake(
            "give searxng_url or brave_key for web_search, or folder for kb_search."
        )

    if service:

        @tools.tool(read_only=True, risk=1, retries=1)
        async def web_search(query: Query, limit: Limit = 5) -> Hits:
            """Search the web, and get each page's title, URL and a snippet, best first.

            Use it for public or recent information.
            """
            return Hits.first(limit, await service.search(query))

    if knowledge:

        @tools.tool(read_only=True, risk=1)
        async def kb_search(query: Query, ctx: Context, limit: Limit = 5) -> Hits:
            """Search the knowledge base, and get passages with their file and line, best first.

            Use it for what the team's own documents say. It matches words, not meaning, so if
            nothing is found, try other words for the same thing.
            """
            return Hits.first(limit, await knowledge.search(query, limit + 1, ctx))

    return tools


def _service(section: Section) -> Service | None:
    settings = section.settings
    if "searxng_url" in settings and "brave_key" in settings:
        raise section.mistake("web_search uses one service. Remove searxng_url or brave_key.")
    if "brave_key" in settings:
        key = settings["brave_key"].strip()
        if not (key and key.isascii() and key.isprintable()):
            raise section.mistake("brave_key must be an API key, in ASCII and on one line.")
        if not (url := private_url(settings.get("brave_url", BRAVE_URL))):
            raise section.mistake(
                "brave_url must be an https:// URL (or http:// on loopback), as it is sent the key."
            )
        return Brave(url, key)
    if "brave_url" in settings:
        raise section.mistake("brave_url needs brave_key.")
    if "searxng_url" not in settings:
        return None
    if not (url := web_url(settings["searxng_url"])):
        raise section.mistake("searxng_url must be a URL that starts with http:// or https://.")
    return Searxng(url)


def _knowledge(section: Section) -> KnowledgeBase | None:
    if "folder" not in section.settings:
        if "rescan" in section.settings:
            raise section.mistake("rescan needs folder.")
        return None
    root = section.path(section.settings["folder"])
    if not (os.access(root, os.R_OK | os.X_OK) and root.is_dir()):
        raise section.mistake(f"folder must be a folder that the worker can read. {root} is not.")
    return KnowledgeBase(root, section.settings.get("rescan", 300))
