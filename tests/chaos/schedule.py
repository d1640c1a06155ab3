"""A seeded schedule of faults."""

import random
from typing import NamedTuple

from tests.chaos.history import RECOVERY, SETTLING

EVERY = 1.5
CALM = 7.0
"""For how long a flood is the only fault, so that its unfairness has no excuse."""
AIMING = 5.0
"""For how long an aimed kill may wait for orders to reach their points."""
NEED_A_BUS = ("aimed-kill", "slow-link", "hoard", "full-disk", "partition")
"""These faults bite only a working bus, so they do not begin while a broker is ill."""
_FLOOD_LASTS = 35.0


class Card(NamedTuple):
    role: str
    action: str
    least: float = 0
    most: float = 0


# Faults are dealt like cards. The first round has one of each, so a short run meets them all.
_EACH = [
    Card("bus", "flood"),
    Card("worker", "kill", 0, 2),
    Card("worker", "aimed-kill", 0, 4),
    Card("worker", "freeze", 0.2, 7),
    Card("worker", "freeze", 14, 18),
    Card("worker", "black-hole", 14, 18),
    Card("worker", "slow-link", 6, 12),
    Card("bridge", "kill", 0, 2),
    Card("bridge", "freeze", 0.2, 10),
    Card("bridge", "black-hole", 1, 15),
    Card("bridge", "slow-link", 6, 12),
    Card("broker", "kill", 0, 3),
    Card("broker", "freeze", 0.5, 8),
    Card("broker", "partition", 8, 20),
    Card("bus", "hoard"),
    Card("brokers", "full-disk", 2, 5),
]
_OF_THE_DISK = [card for card in _EACH if card.action in ("hoard", "full-disk")]
_OTHERS = [
    *[card for card in _EACH if card not in _OF_THE_DISK],
    *[card for card in _EACH if card.action in ("kill", "freeze", "black-hole")],
    *[Card("worker", "kill", 0, 2)] * 3,
    *[Card("worker", "black-hole", 1, 5)] * 3,
    *[Card("bridge", "kill", 0, 2)] * 2,
    Card("worker", "freeze", 0.2, 7),
    Card("broker", "partition", 2, 8),
]
# In a long run, each fault of the disk writes gigabytes.
_DECK = _OF_THE_DISK + _OTHERS * 3
KINDS = list(dict.fromkeys(card.action for card in _EACH))


class Planned(NamedTuple):
    at: float
    action: str
    target: str
    seconds: float


def possible(kinds, names):
    """Those of `kinds` that these processes can suffer."""
    is_cluster = sum(name.startswith("broker") for name in names) > 1
    return [kind for kind in kinds if is_cluster or kind != "partition"]


def plan_faults(seed, count, names, survivors, kinds=KINDS, every=EVERY, filling=3.0):
    """`survivors` are never killed, so that a leak has time to show.

    Faults come about `every` so many seconds, and it takes about `filling` to fill the disk.
    """
    chance, planned, now = random.Random(f"faults {seed}"), [], 0.0
    kinds, brokers = possible(kinds, names), [name for name in names if name.startswith("broker")]
    first, deck = ([card for card in cards if card.action in kinds] for cards in (_EACH, _DECK))
    # A flood waits until all is well, which takes least time at the start.
    cards = first[:1] + chance.sample(first[1:], len(first[1:]))
    well_at, calm_at = dict.fromkeys(names, 0.0), SETTLING
    restarted_at = dict.fromkeys(names, 0.0)

    def targets(role, action):
        if action in NEED_A_BUS and any(well_at[name] > now for name in brokers):
            return []
        # With no broker to be connected to, a process sends nothing that could be swallowed.
        if action == "black-hole" and all(restarted_at[name] > now for name in brokers):
            return []
        if role in ("bus", "brokers"):
            return [role]
        peers = [name for name in names if name.startswith(role)]
        well = [name for name in peers if well_at[name] <= now]
        # Something is left to serve. Now and then, a cluster loses its quorum.
        needed = 1 if role != "broker" or chance.random() < 0.15 else 2
        if len(well) <= min(needed, len(peers) - 1):
            return []
        return [name for name in well if not action.endswith("kill") or name not in survivors]

    while len(planned) < count:
        now += chance.uniform(0.1, 1.9) * every
        if not cards or (len(cards) < 5 and len(planned) >= len(first)):
            cards += chance.sample(deck, len(deck))
        for card in cards:
            if not (found := targets(card.role, card.action)):
                continue
            if card.action == "flood":
                now = max(now, calm_at)
            seconds = chance.uniform(card.least, card.most)
            planned.append(fault := Planned(now, card.action, chance.choice(found), seconds))
            cards.remove(card)
            ended = now + seconds + filling * (card.action in ("hoard", "full-disk"))
            ended += AIMING * (card.action == "aimed-kill")
            for name in brokers if card.role == "brokers" else [fault.target]:
                well_at[name] = ended + RECOVERY
            if card.action == "kill":
                restarted_at[fault.target] = ended + RECOVERY
            calm_at = max(calm_at, ended + SETTLING)
            if card.action == "flood":
                now, calm_at = now + CALM, now + _FLOOD_LASTS
            break
    return planned
