"""Finds the replicas that run other code than this one, whichever release of Trimtab they have.

A standby usually holds no Lease. But in every release, each replica renews a presence Lease for
as long as another's says "impaired". A roll call is such a Lease, of a replica that does not
exist. It claims to run with 0 shards, so that nobody counts it when the shards are spread.
"""

from collections.abc import Collection
from typing import Final

from msgspec.structs import replace

from trimtab.client.api_server import ApiServer
from trimtab.client.lease_hold import clock
from trimtab.election.leases import Candidate, Leases
from trimtab.election.shards import Claim
from trimtab.settings import ElectionSettings

_NO_SHARDS: Final = 0


class RollCall:
    def __init__(self, server: ApiServer, own: Candidate, settings: ElectionSettings) -> None:
        caller = replace(own, identity=f"{own.identity}-roll-call", shards=_NO_SHARDS, code="")
        self._own, self._settings = own, settings
        self._leases = Leases(server, caller, settings)
        # When the Lease was last renewed. None while there is no roll call.
        self._called_at: float | None = None
        # Since when the call has been open without a break, and only the same code has answered.
        self._agreed_since = 0.0

    async def call(self) -> list[str]:
        """Renew the call, and return the identities of the replicas with other code."""
        before, began = self._called_at, clock()
        if before is None:
            self._called_at = self._agreed_since = began
        await self._leases.show_presence(is_impaired=True)
        # A replica that is overlooked could still write the old version, so no label is trusted.
        strangers = strangers_in(await self._leases.claims(unlabelled_too=True), self._own)
        # Once our Lease has expired, standbys stop answering, so their silence proves nothing.
        has_lapsed = before is None or clock() > before + self._leases.presence_duration
        if strangers or has_lapsed:
            self._agreed_since = clock()
        self._called_at = began
        return strangers

    @property
    def is_complete(self) -> bool:
        """Whether a replica that has not answered may be taken for dead, as the election would."""
        open_for = (self._called_at or self._agreed_since) - self._agreed_since
        return open_for >= self._settings.lease_duration

    async def end(self) -> None:
        if self._called_at is not None:
            self._called_at = None
            await self._leases.withdraw()


def strangers_in(claims: Collection[Claim], own: Candidate) -> list[str]:
    """The holders that do not say that they run our code. Older releases say nothing."""
    alike = {it.holder for it in claims if it.shard is None and it.code == own.code}
    holders = {it.holder for it in claims if it.count != _NO_SHARDS}
    return sorted(holders - alike - {own.identity})
