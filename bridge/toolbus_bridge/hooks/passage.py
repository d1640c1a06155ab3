"""One request's way through the hooks: in to the tool, the first hook outermost, and out again."""

import logging
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, SupportsBytes

import msgspec

from toolbus.concurrency.background import Background
from toolbus.model.bounds import MAX_DEPTH, too_deep
from toolbus.model.envelopes import Call, Link
from toolbus.model.errors import Kind
from toolbus.model.hook_marks import Did, HookMark
from toolbus.model.sealed_json import SealedJson
from toolbus_bridge.hooks.declaring import Hook
from toolbus_bridge.hooks.document import Document, differ
from toolbus_bridge.hooks.run import GoneArguments, HookRun, Proceeded, StoppedError
from toolbus_bridge.hooks.tool_call import ToolCall
from toolbus_bridge.hooks.tool_result import Snapshot
from toolbus_bridge.model.caller import Caller

log = logging.getLogger(__name__)

Problems = Callable[[dict[str, Any]], str | None]


class HookSet(NamedTuple):
    hooks: tuple[Hook, ...] = ()
    digest: str = ""
    """Of their code."""


class _Change(NamedTuple):
    before: SupportsBytes
    after: SupportsBytes


class Passage:
    """Methods raise StoppedError. `close` must follow them."""

    def __init__(self, loaded: HookSet, call: Call, who: Caller, background: Background) -> None:
        self.digest = loaded.digest
        self._hooks = loaded.hooks
        self._call = call
        self._who = who
        self._background = background
        self._runs: list[HookRun] = []
        self._waiting: list[HookRun] = []
        """Those that wait in `proceed`, the outermost first."""
        self._changes: dict[Hook, _Change] = {}
        self.arguments: SupportsBytes = GoneArguments()
        """As the last hook has passed them on."""
        self.reasons: list[str] = []
        """Why hooks want the call approved."""
        self.marks: list[HookMark] = []
        self.answered_by = ""
        """The name of the hook that has answered without `proceed`, if one has."""

    @property
    def has_changed_arguments(self) -> bool:
        return bool(self._changes)

    async def go_in(
        self, arguments: SupportsBytes, problems: Problems | None = None, by: float = math.inf
    ) -> Snapshot | None:
        """Run the called tool's hooks up to `proceed`. Gives the answer if one has its own."""
        self.arguments = self._kept(arguments)
        for hook in self._hooks_of(self._call.tool):
            run = self._run(hook, None, self.arguments)
            if isinstance(done := await run.begin(self._background, by), Snapshot):
                return self._answered(hook, done)
            self._waiting.append(run)
            if differ(done.arguments.json, self.arguments):
                self._change(hook, self._kept(done.arguments.json), problems)
            if done.approval:
                self.reasons.append(done.approval)
                self.mark(hook.name, Did.ASKED_FOR_APPROVAL)
            self.seal()
        for run in self._waiting:
            run.check()
        return None

    async def come_out(self, result: Snapshot, fallbacks: Sequence[Link] = ()) -> Snapshot:
        """Take a result through the called tool's hooks, and those of the `fallbacks` in it."""
        waiting = {run.hook: run for run in self._waiting}
        for hook in reversed(self._hooks):
            after = await waiting.pop(hook).finish(result) if hook in waiting else result
            links = [each for each in fallbacks if hook.matches(each.tool)]
            if (after := await self._add_changes(hook, links, result, after)).differs_from(result):
                self.mark(hook.name, Did.CHANGED_RESULT)
                result = after
        return result

    async def lets_stand_in(self, link: Link, by: float) -> bool:
        """Whether a fallback's hooks let it run. They are asked now, since workers hand over."""
        for hook in self._hooks_of(link.tool):
            if objection := await self._objection(hook, link, by):
                said = f"the hook {hook.name} {objection}"
                log.warning("%s cannot stand in for %s: %s.", link.tool, self._call.tool, said)
                self.mark(hook.name, Did.DROPPED_FALLBACK, link.tool)
                return False
        return True

    def take(self, arguments: dict[str, Any]) -> None:
        """The call goes on with these, so they are what the hooks of its fallbacks must see."""
        self.arguments = self._kept(msgspec.json.encode(arguments))

    def mark(self, hook: str, did: Did, fallback: str = "") -> None:
        self.marks.append(HookMark(hook, did, fallback))

    def seal(self) -> None:
        """Encrypt what the hooks hold, if the call's chain so far has sensitive fields."""
        if self._call.is_sensitive:
            self.arguments = self._kept(self.arguments)
            for hook, change in self._changes.items():
                self._changes[hook] = _Change(*map(self._kept, change))
            for run in self._runs:
                run.seal()

    def close(self) -> None:
        for run in reversed(self._runs):
            run.close()
        # The request's last frames refer to this for a while, and the arguments can be large.
        self._runs, self._waiting, self._changes, self.arguments = [], [], {}, GoneArguments()

    def _hooks_of(self, tool: str) -> list[Hook]:
        return [each for each in self._hooks if each.matches(tool)]

    def _run(self, hook: Hook, fallback: Link | None, arguments: SupportsBytes) -> HookRun:
        who, tool, sensitive = self._who, self._call.tool, self._call.sensitive
        if fallback:
            tool, sensitive = fallback.tool, sensitive.union(fallback.policy.sensitive)
            sensitive |= {new for old, new in fallback.rename.items() if old in sensitive}
        claims = msgspec.json.decode(who.claims or "{}")
        outer = next(reversed(self._call.lineage.ancestors), None)
        call = ToolCall(who.name, who.role_names, claims, tool, outer, Document(arguments))
        self._runs.append(run := HookRun(hook, call, sensitive))
        return run

    def _kept(self, json: SupportsBytes) -> SupportsBytes:
        return SealedJson(json) if isinstance(json, bytes) and self._call.is_sensitive else json

    def _change(self, hook: Hook, arguments: SupportsBytes, problems: Problems | None) -> None:
        self._changes[hook], self.arguments = _Change(self.arguments, arguments), arguments
        self.mark(hook.name, Did.CHANGED_ARGUMENTS)
        if problems:
            parsed = msgspec.json.decode(bytes(arguments))
            found = f"they nest over {MAX_DEPTH} deep" if too_deep(parsed) else problems(parsed)
            if found:
                log.error("The hook %s made the arguments invalid: %s.", hook.name, found)
                what = f"gave it invalid arguments ({found})"
                raise StoppedError(hook.name, Did.FAILED, what, Kind.VALIDATION)

    def _answered(self, hook: Hook, answer: Snapshot) -> Snapshot:
        self.answered_by = hook.name
        self.mark(hook.name, Did.ANSWERED)
        return answer

    async def _add_changes(
        self, hook: Hook, fallbacks: Sequence[Link], before: Snapshot, after: Snapshot
    ) -> Snapshot:
        """Add to `after` what the hook makes of `before` for each fallback.

        It may decide by the tool's name, so it is asked for each. Yet a change such as cents to
        dollars must not be made twice, so only one that is new is added.
        """
        seen = [before, after]
        for link in fallbacks:
            alone = await self._run_for(hook, link, before)
            if all(map(alone.differs_from, seen)):
                seen.append(alone)
                is_first = not after.differs_from(before)
                after = alone if is_first else await self._run_for(hook, link, after)
        return after

    async def _run_for(self, hook: Hook, fallback: Link, result: Snapshot) -> Snapshot:
        run = self._run(hook, fallback, _renamed(self._given_to(hook), fallback))
        if isinstance(done := await run.begin(self._background), Snapshot):
            return self._answered(hook, done)
        return await run.finish(result)

    def _given_to(self, hook: Hook) -> SupportsBytes:
        """A hook that has changed the arguments would change its own work a second time."""
        return self._changes[hook].before if hook in self._changes else self.arguments

    async def _objection(self, hook: Hook, link: Link, by: float) -> str | None:
        """A link has the called tool's arguments, so a hook must make the same change, or none."""
        unchanged, objection = _Change(self.arguments, self.arguments), None
        for before, after in filter(None, (self._changes.get(hook), unchanged)):
            run = self._run(hook, link, _renamed(before, link))
            try:
                done = await run.begin(self._background, by)
            except StoppedError as stopped:
                return stopped.what
            finally:
                run.close()
                self._runs.remove(run)
            if not isinstance(done, Proceeded):
                return "answered in its place"
            if done.approval:
                return "asked for approval"
            if not differ(done.arguments.json, _renamed(after, link)):
                return None
            objection = "would give it arguments of its own"
        return objection


def _renamed(arguments: SupportsBytes, link: Link) -> SupportsBytes:
    if not link.rename or isinstance(arguments, GoneArguments):
        return arguments
    return msgspec.json.encode(link.renamed(msgspec.json.decode(bytes(arguments))))
