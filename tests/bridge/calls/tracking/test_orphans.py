"""Which bridge inherits parked calls, as bridges come and go."""

from types import SimpleNamespace

from toolbus_bridge.calls.tracking.orphans import Orphans


class Heir:
    """Bridge `b`, beside the calls that bridge `a` has parked."""

    def __init__(self):
        self.parked, self.inherited = [], []
        self.presence = SimpleNamespace(bridges=[])
        catalog = SimpleNamespace(presence=self.presence, is_complete=True)
        self.orphans = Orphans("b", self, catalog, self)

    async def subjects_of_others(self, bridges):
        return {"of a": len(self.parked)} if self.parked and "a" not in bridges else {}

    async def calls_on(self, subjects):
        for call in self.parked if subjects else ():
            yield call, None

    def inherit(self, call, _):
        self.inherited.append(call)

    async def sees(self, *bridges, much_later=False):
        self.presence.bridges = bridges
        if much_later:
            self.orphans._looked_at = 0
        await self.orphans._check()


async def test_a_bridge_that_comes_back_and_goes_again_is_inherited_from_again():
    heir = Heir()
    heir.parked = ["first"]
    await heir.sees()
    await heir.sees("a")
    heir.parked = ["second"]
    await heir.sees()
    await heir.sees(much_later=True)
    assert heir.inherited == ["first", "second"]


async def test_a_later_bridge_takes_only_what_the_first_leaves_lying():
    heir = Heir()
    heir.parked = ["sent", "left"]
    await heir.sees("ab")
    heir.parked = ["left"]
    await heir.sees("ab", much_later=True)
    assert heir.inherited == []
    await heir.sees("ab", much_later=True)
    assert heir.inherited == ["left"]
