"""Which host a file belongs to, and which project. Both follow from where the file is."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from toolbus.config import values


@dataclass(frozen=True)
class Host:
    project_files: tuple[str, ...] = ()
    """Globs for its files, from a project's folder. In the home folder they are the user's."""
    user_files: tuple[str, ...] = ()
    """Globs for the end of the path of a file that counts in every project."""
    other_files: tuple[str, ...] = ()
    """Where else it switches things off. Relative paths start in the project."""
    merges_entries: bool = False
    """An entry of the same name in one of those files adds to this one."""
    bare_variables: tuple[str, ...] = ()
    """The keys in which it fills in `$NAME` wherever that stands."""
    milliseconds_from: int = 1000
    """Hosts differ in the unit of `timeout`, but nobody means less than a second."""


_MAC = "/Library/Application Support"
_CREDENTIALS = ("env", "headers")
_EVERY_KEY = (*_CREDENTIALS, "command", "args", "cwd", "url", "httpUrl", "oauth")
ENABLEMENT = "mcp-server-enablement.json"
REQUIREMENTS = "requirements.toml"
_CLAUDE_CODE = (
    ".claude/settings.json",
    ".claude/settings.local.json",
    "~/.claude/settings.json",
    "~/.claude.json",
    "/etc/claude-code/managed-settings.json",
    f"{_MAC}/ClaudeCode/managed-settings.json",
)
_COPILOT = (".github/copilot/settings*.json", "~/.copilot/settings.json")


def _json(*stems: str) -> tuple[str, ...]:
    return tuple(stem + suffix for stem in stems for suffix in (".json", ".jsonc"))


_HOSTS = (
    Host(
        (".amp/*",),
        (".config/amp/*",),
        _json(".amp/settings", "~/.config/amp/settings"),
    ),
    Host((".mcp.json",), other_files=(*_CLAUDE_CODE, *_COPILOT)),
    Host(user_files=(".claude.json",), other_files=_CLAUDE_CODE),
    Host(
        (".codex/*",),
        other_files=(".codex/config.toml", "~/.codex/config.toml", "/etc/codex/*.toml"),
        merges_entries=True,
    ),
    Host((".copilot/*", ".github/mcp.json"), other_files=_COPILOT, bare_variables=_CREDENTIALS),
    Host((".cursor/*",), other_files=(".cursor/cli.json", "~/.cursor/cli-config.json")),
    Host(
        (".gemini/*",),
        other_files=(
            ".gemini/settings.json",
            ".gemini/policies/*.toml",
            "~/.gemini/settings.json",
            "~/.gemini/policies/*.toml",
            f"~/.gemini/{ENABLEMENT}",
            "/etc/gemini-cli/settings.json",
            f"{_MAC}/GeminiCli/settings.json",
        ),
        bare_variables=_EVERY_KEY,
    ),
    Host((".kiro/settings/*", ".kiro/agents/*")),
    Host(
        (".opencode/*", *_json("opencode")),
        (".config/opencode/*",),
        _json("opencode", ".opencode/opencode", "~/.config/opencode/opencode"),
        merges_entries=True,
    ),
    Host(
        (".qwen/*",),
        other_files=(".qwen/settings.json", "~/.qwen/settings.json"),
        bare_variables=_EVERY_KEY,
    ),
    # Roo and Cline count in seconds, up to an hour.
    Host(
        (".roo/*",),
        ("cline_mcp_settings.json", "settings/mcp_settings.json"),
        milliseconds_from=3601,
    ),
    Host(
        (".vscode/*",),
        ("code/user/*",),
        (
            ".vscode/settings.json",
            "~/.config/Code/User/settings.json",
            f"~{_MAC}/Code/User/settings.json",
        ),
    ),
    Host(
        (".zed/*",),
        (".config/zed/*",),
        (".zed/settings.json", "~/.config/zed/settings.json"),
        merges_entries=True,
    ),
)


@dataclass(frozen=True)
class Place:
    """What its path says about a file of servers."""

    host: Host
    folder: Path
    """The folder that holds the file."""
    project: Path
    """A user's own servers are in every project, and the worker's is its working folder."""
    is_in_project: bool = False

    @property
    def workspace(self) -> Path:
        """Where relative paths start."""
        return self.folder if self.host == Host() else self.project

    def project_folders(self) -> list[Path]:
        """Hosts also keep a project's settings under its git repository, which comes first."""
        folders = (*_repository(self.project), self.project.resolve(), self.project)
        return list(dict.fromkeys(folders))

    def other_files(self) -> list[Path]:
        patterns = [
            folder / os.path.expanduser(each)  # noqa: PTH111
            for each in self.host.other_files
            for folder in self.project_folders()
        ]
        return [found for e in dict.fromkeys(patterns) for found in sorted(e.parent.glob(e.name))]


def place_of(path: Path) -> Place:
    folder, here = path.resolve().parent, Path.cwd()
    # People link a host's file into a folder of dotfiles, so the name as given comes first.
    for spelling in (path.absolute(), path.resolve()):
        lower = Path(str(spelling).lower())  # On macOS, either case names the same file.
        for host in _HOSTS:
            if any(map(lower.match, host.user_files)):
                return Place(host, folder, here)
            for pattern in filter(lower.match, host.project_files):
                project = spelling.parents[pattern.count("/")].resolve()
                if project == Path.home().resolve():
                    return Place(host, folder, here)
                return Place(host, folder, project, is_in_project=True)
    return Place(Host(), folder, here)


def _repository(folder: Path) -> Iterator[Path]:
    """The root of the checkout that holds the folder, after the main one if it is a worktree."""
    for root in (folder, *folder.parents):
        if (git := root / ".git").is_file():
            link = values.read_file(git).removeprefix("gitdir:").strip()
            main, is_worktree, _ = link.partition("/.git/worktrees/")
            if is_worktree:
                yield (root / main).resolve()
        if git.exists():
            yield root
            return
