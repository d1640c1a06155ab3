"""One process's handle on the bus: the connection, and everything that is stored behind it."""

import logging
import re
import secrets
import socket
import time

from toolbus.broker import domains, failover, second_bus
from toolbus.broker.bucket import Bucket
from toolbus.broker.capacity import Capacity
from toolbus.broker.cipher import PLAIN, Cipher
from toolbus.broker.connection import Connection, persist
from toolbus.broker.inquiries import Inquiries
from toolbus.broker.limits import LimitError
from toolbus.broker.login import Login
from toolbus.broker.messenger import Messenger
from toolbus.broker.notices import Notices
from toolbus.broker.signals import Signals
from toolbus.broker.step_line import StepLine
from toolbus.broker.stream import Stream
from toolbus.broker.subjects import Subjects
from toolbus.concurrency.background import Background, every
from toolbus.config.config_file import Config
from toolbus.model.catalog import Roster
from toolbus.model.errors import BrokerError, DeniedError, SetupError
from toolbus.stores.audit import AuditLog
from toolbus.stores.budgets import reservation_of
from toolbus.stores.cache import Cache
from toolbus.stores.catalog import Catalog
from toolbus.stores.controls import Controls
from toolbus.stores.credentials.asks import Asks
from toolbus.stores.credentials.store import CredentialStore
from toolbus.stores.dead_letters import DeadLetters
from toolbus.stores.disk import Disk
from toolbus.stores.kept_results import KeptResults
from toolbus.stores.keys import Keys
from toolbus.stores.ledger import Ledger
from toolbus.stores.letter_trimmer import LetterTrimmer
from toolbus.stores.limits.accounts import Accounts
from toolbus.stores.limits.breaker import Breakers
from toolbus.stores.limits.limiter import Limiter
from toolbus.stores.limits.running_calls import RunningCalls
from toolbus.stores.limits.suspects import Suspects
from toolbus.stores.payloads import Payloads
from toolbus.stores.queues.lanes import MAX_AGE
from toolbus.stores.queues.openings import Openings
from toolbus.stores.queues.parking import Parking
from toolbus.stores.queues.queue import Queue
from toolbus.stores.queues.reader import QueueReader
from toolbus.stores.repeats import RepeatRecords
from toolbus.stores.retention import Retention

log = logging.getLogger(__name__)

_REVIEW_EVERY = 10.0


def unsafe_because(version: tuple[int, int, int], replicas: int) -> str | None:
    """Why the promises cannot be kept on this nats-server, if so."""
    if version < (2, 9, 10):
        return "it cannot bound a queue without dropping calls; use 2.9.10 or later"
    if (2, 10, 20) <= version <= (2, 10, 22):
        return "it can lose whole streams when its process crashes; use 2.10.23 or later"
    if replicas > 1 and version < (2, 11, 2):
        return "its replicas can give one claim to two workers; use 2.11.2 or later for a cluster"
    return None


class Bus:
    def __init__(self, url: str, namespace: str, config: Config, role: str) -> None:
        host = re.sub(r"[^A-Za-z0-9-]", "-", socket.gethostname().partition(".")[0])[:40]
        self.process = f"{role}-{host}-{secrets.token_hex(4)}"
        self.settings = settings = config.bus()
        self.background = Background()
        login = Login.of(config)
        self.group = login.group if role == "worker" else ""
        """Set for a confined worker, for which bridges create what it needs."""
        name = f"toolbus {self.process}"
        self.connection = connection = Connection(url, name, login, self.group, settings.replicas)
        self._is_bridge = role == "bridge"
        self._sized_for = connection.account.limits
        self.alarms = connection.alarms
        subjects, cipher = Subjects(namespace), Cipher.of(config)
        self.subjects = subjects
        self.blind = cipher.blind
        messenger = Messenger(connection, cipher)
        self.restore_mark = Stream(
            connection,
            subjects.restore_mark(),
            {"num_replicas": settings.replicas},
            reservation=reservation_of(subjects, "restoring"),
        )
        self.signals = Signals(messenger, subjects)
        self.queue = Queue(connection, subjects, settings, cipher, self.signals)
        self.queue_reader = QueueReader(connection, subjects, self.queue)
        self.parking = Parking(connection, subjects, self.queue)
        self.openings = Openings(connection, subjects, self.queue, self.background)
        self.audit = AuditLog(connection, subjects, config, cipher)
        self.streams: list[Stream] = [self.audit.stream]
        """All but the queues."""
        self._stores = [("audit", self.audit.stream)]

        def bucket(name: str, keep: float = 0, cipher: Cipher = cipher) -> Bucket:
            store, reservation = subjects.store(name), reservation_of(subjects, name)
            made = Bucket(connection, store, settings.replicas, keep, cipher, reservation)
            self.streams.append(made.stream)
            self._stores.append((name, made.stream))
            return made

        # A record outlives every delivery of its call, and every key that points to it.
        keep_records = MAX_AGE + 3600 + max(0.0, settings.keep_keys - MAX_AGE)
        self.limits = limits = bucket("limits", keep=31 * 24 * 3600, cipher=PLAIN)
        self.inquiries = Inquiries(messenger, subjects, self.signals, self.process)
        self.notices = Notices(messenger, subjects, self.signals)
        self.step_line = StepLine(messenger, subjects)
        self.catalog = Catalog(bucket("catalog", cipher=PLAIN), cipher)
        self.ledger = Ledger(connection, bucket("ledger", keep_records), self.catalog.bucket)
        keys = bucket("keys", max(MAX_AGE, settings.keep_keys))
        self.keys = Keys(keys, settings.keep_keys)
        self.repeats = RepeatRecords(messenger, subjects, keys, self.process)
        self.clients = bucket("clients", keep=7 * 24 * 3600)
        """What bridges remember about sessions, and where callers' state is kept."""
        self.approvals = bucket("approvals", keep=25 * 3600)
        self.consents = bucket("consents", cipher=PLAIN)
        """Which callers have had the first use of which tools confirmed."""
        self.retiring_callers = bucket("stragglers", keep=90 * 24 * 3600, cipher=PLAIN)
        """Who calls the tools that are being retired."""
        self.reports = bucket("reports")
        """The latest self-test of each tool version."""
        self.history = bucket("history", keep=32 * 24 * 3600, cipher=PLAIN)
        """Counts of calls, and when workers were heard."""
        always = Cipher.for_credentials(config)
        where = subjects.store("credentials"), settings.replicas
        kept = Bucket(connection, *where, 0, always, reservation_of(subjects, "credentials"))
        self._stores.append(("credentials", kept.stream))
        self.credentials = CredentialStore(connection, kept, always.seals)
        self.asks = Asks(Messenger(connection, always), subjects, self.process, self.background)
        self.controls = Controls(connection, self.catalog.bucket, self.signals, self.background)
        self.limiter = Limiter(limits, self.signals, self.controls, self.background)
        self.running_calls = RunningCalls(limits, self.process)
        self.accounts = Accounts(limits)
        self.breakers = Breakers(limits, self.signals, cipher)
        self.suspects = Suspects(limits, self.signals, cipher, self.background)
        self.payloads = Payloads(connection, payloads := bucket("payloads"))
        keep = settings.keep_dead_letters
        dead, unknown = (bucket(name, keep) for name in ("dead", "unknown"))
        self.dead_letters = DeadLetters(dead, unknown, limits, self.payloads, keep)
        self.retention = Retention(self.process, self.ledger, self.keys, self.payloads, self.queue)
        capacity = Capacity(connection, self.history.stream, subjects.audit(), settings.replicas)
        trimmer = LetterTrimmer(self.dead_letters)
        self.disk = Disk(
            connection, capacity, self._all_stores, self.history, trimmer, self._is_bridge
        )
        self.kept_results = KeptResults(connection, payloads, self.disk)
        self.cache = Cache(keys, self.disk)

    async def _all_stores(self) -> list[tuple[str, Stream]]:
        return [*self._stores, *(("calls", each) for each in await self.queue.streams())]

    async def connect(self, patience: float | None) -> None:
        """Connect, and refuse a broker on which the promises cannot be kept."""
        connection = self.connection
        await connection.open(patience)
        await domains.reach(connection, patience)
        if reason := unsafe_because(connection.server.version, self.settings.replicas):
            raise SetupError(f"Refusing {connection.server.name}: {reason}.")
        if not connection.server.has_jetstream:
            raise SetupError(
                f"NATS at {connection.address} has no JetStream: start it with -js. "
                f"{domains.FOR_A_LEAF}"
            )
        if self.settings.replicas > 1 and connection.server.is_alone:
            raise SetupError(f"[bus] replicas needs a cluster; {connection.address} is one server.")

    async def open(self, *, apply_settings: bool, patience: float | None = None) -> None:
        """Connect and create what is missing. `apply_settings` also updates what exists."""
        connection = self.connection
        await self.connect(patience)
        probe = self.catalog.bucket.subject(Roster("probe", group=self.group).key)
        if is_cluster := bool(connection.client.cluster):
            self.background.spawn(failover.watch(connection, probe))
        try:
            if self.group:
                await self._check_rights()
            else:
                # A cluster that is starting too needs a while to elect its leaders.
                await self.refuse_unfinished_restore()
                await persist(self.refuse_wrong_place, time.time() + 60)
                await persist(lambda: self.provision(update=apply_settings), time.time() + 60)
        except DeniedError as error:
            raise SetupError(
                f"{error}. Check that --namespace is the one given to `toolbus nats-config`, "
                "and for a confined worker, that group in [nats] is its user's."
            ) from None
        except BrokerError as error:
            raise SetupError(f"Cannot set up NATS at {connection.address}: {error}.") from None
        if is_cluster:
            connection.quorum.follow(self.catalog.bucket.subject(""), probe)
        if self._is_bridge:
            self._sized_for = connection.account.limits
            await self.disk.read()
            self.background.spawn(every(_REVIEW_EVERY, self._review_broker, BrokerError))

    async def refuse_wrong_place(self) -> None:
        """Before a stream is made: half a bus would only use up the account, or do harm."""
        await second_bus.refuse_to_make(self.connection, self.subjects, self.audit.stream)
        if error := await self.lack_of_room():
            raise error

    async def lack_of_room(self) -> LimitError | None:
        """Why the account cannot have the streams that the bus lacks, if that can be foreseen."""
        account = await self.connection.read_account()
        if account.lacks_tier:
            return account.without_tier()
        if account.has_room_for(len(self.streams) + 1):
            return None
        missing = sum([not await stream.info() for stream in self.streams])
        needed = missing + (not await self.queue.streams())
        if missing and not account.has_room_for(needed):
            return account.out_of_streams(needed)
        return None

    async def _review_broker(self) -> None:
        """Follow what operators and other processes do to it."""
        if twice := await second_bus.find(self.connection, self.subjects):
            self.connection.problems.report(f"{twice} {second_bus.ADVICE}")
        limits = (await self.connection.read_account()).limits
        if limits != self._sized_for:
            for _, stream in await self._all_stores():
                await stream.update({})
        self._sized_for = limits
        await self.disk.review()

    async def refuse_unfinished_restore(self) -> None:
        """Half a bus would look whole once the missing streams had been created."""
        if await persist(self.restore_mark.info, time.time() + 60):
            raise SetupError(
                f"A restore into NATS at {self.connection.address} has not finished. "
                "If it has stopped, empty the broker and restore again."
            )

    async def _check_rights(self) -> None:
        try:
            await self.ledger.generation()
        except DeniedError:
            raise
        except BrokerError:
            log.info("Waiting for a bridge to set up the broker.")
            await persist(self.ledger.generation)  # It also shows whether we must pad our writes.

    async def provision(self, *, update: bool = False) -> None:
        """Create the streams and buckets that are missing, as after a broker came back empty."""
        await self.audit.provision(update)
        for stream in self.streams:
            if stream is not self.audit.stream:
                await stream.ensure(update)
        await self.queue.provision(update)
        await self.credentials.provision(update)
        await self.ledger.ensure_generation()

    async def close(self) -> None:
        await self.accounts.close()
        await self.running_calls.close()
        await self.background.cancel()
        await self.connection.close()
