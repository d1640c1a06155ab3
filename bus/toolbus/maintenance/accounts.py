"""The accounts and users of a bus, in nats-server's configuration format.

NATS checks no permission on the reply subject of a request. In one account, a worker could thus
have JetStream's answer written to any subject. So each group has an account of its own, which
imports exactly the subjects that its user may use.
"""

import json
from collections.abc import Iterable, Sequence

from toolbus.broker.subjects import Subjects
from toolbus.config.groups import BRIDGE_USER, Group
from toolbus.maintenance import rights
from toolbus.maintenance.rights import Rights


def password_variable(user: str) -> str:
    return f"NATS_PASSWORD_{user.upper().replace('-', '_')}"


def render(
    subjects: Subjects, groups: Sequence[Group], may_restore: bool = False, domain: str = ""
) -> str:
    home = json.dumps(subjects.namespace)
    exports: list[str] = []
    shared: dict[tuple[str, str], list[str]] = {}
    others: list[str] = []
    for group in groups:
        name, granted = f"{subjects.namespace}-{group.name}", rights.of_group(subjects, group)
        if domain:
            granted.publish.append("$JS.API.INFO")  # To see whether a leaf node has its link.
        crossing = [("service", each) for each in granted.publish]
        on_the_bus = (each for each in granted.subscribe if each.startswith(subjects.signals("")))
        crossing += [("stream", each) for each in on_the_bus]
        for each in crossing:
            shared.setdefault(each, []).append(name)
        imports = (f'{{{kind}: {{account: {home}, subject: "{to}"}}}}' for kind, to in crossing)
        body = [*_user(group.name, granted, domain), *_block("imports: [", imports, "]")]
        body += _mappings(domain)
        others += _block(f'"{name}": {{', body, "}")
    for (kind, subject), accounts in shared.items():
        many = ", response_type: stream" if subject.startswith(rights.PULL) else ""
        exports.append(f'{{{kind}: "{subject}", accounts: {json.dumps(accounts)}{many}}}')
    of_bridges = rights.of_bridges(subjects, may_restore)
    own = ["jetstream: enabled", *_user(BRIDGE_USER, of_bridges, domain)]
    own += _block("exports: [", exports, "]")
    lines = [
        "# Written by `toolbus nats-config`. Include it in nats-server's configuration.",
        "# nats-server takes the passwords from its environment:",
        *(f"#   {password_variable(user)}" for user in (BRIDGE_USER, *(g.name for g in groups))),
        *_block("accounts: {", [*_block(f"{home}: {{", own, "}"), *others], "}"),
    ]
    return "\n".join(lines) + "\n"


def _mappings(domain: str) -> list[str]:
    """The server adds these itself only to an account that has JetStream or a leaf node."""
    plain = ("$JS.API.INFO", "$JS.API.CONSUMER.>", "$JS.API.DIRECT.>", "$KV.>")
    lines = (f'"{rights.in_domain(each, domain)}": "{each}"' for each in plain)
    return _block("mappings: {", lines, "}") if domain else []


def _user(name: str, granted: Rights, domain: str) -> list[str]:
    def listed(label: str, plain: Sequence[str]) -> list[str]:
        # A leaf node checks a subject as it was sent, and the hub once it has removed the domain.
        subjects = dict.fromkeys([*plain, *(rights.in_domain(each, domain) for each in plain)])
        return _block(f"{label}: [", map(json.dumps, subjects), "]") if subjects else []

    publish = [*listed("allow", granted.publish), *listed("deny", granted.never_publish)]
    permissions = [
        *_block("publish: {", publish, "}"),
        *_block("subscribe: {", listed("allow", granted.subscribe), "}"),
    ]
    user = [f'user: "{name}"', f"password: ${password_variable(name)}"]
    return _block("users: [{", [*user, *_block("permissions: {", permissions, "}")], "}]")


def _block(opening: str, lines: Iterable[str], closing: str) -> list[str]:
    return [opening, *(f"  {line}" for line in lines), closing]
