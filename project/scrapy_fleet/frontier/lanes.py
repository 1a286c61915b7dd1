"""A node's side of the host limits: the slots, turns and leased requests that it holds.

Redis grants slots (`lua/lib/grants.lua`). A lane feeds one host's requests through them, so
that a busy node needs no call for each page.
"""

from __future__ import annotations

import asyncio
from collections import deque
from time import monotonic
from typing import TYPE_CHECKING, Any, NamedTuple

from scrapy_fleet.frontier.entry import unpack_entry
from scrapy_fleet.frontier.report import Report

if TYPE_CHECKING:
    from collections.abc import Callable

# Slots are only used while Redis has confirmed them this recently, so a pause reaches every
# node within half a second, and a node that was frozen starts nothing when it wakes.
GRANT_LIFE = 0.45
RENEW_AFTER = 0.15
TURN_LIFE = 0.25
# Lease about as many requests ahead as a lane finishes in this time.
PREFETCH_WINDOW = 0.25
PREFETCH_PER_SLOT = 16
MAX_PREFETCH = 1024


class HostGivenUp(Exception):
    """The host has failed for longer than the fleet waits."""


class Lease(NamedTuple):
    entry: bytes
    memo: bytes = b""

    @property
    def serial(self) -> bytes:
        return self.entry[2:7]


class Lane:
    def __init__(self, host: bytes) -> None:
        self.host = host
        self.slots = 0  # how many downloads may be open
        self.held = 0  # how many slots Redis counts for this node
        self.open = 0
        self.leases: deque[Lease] = deque()
        self.urgent: deque[asyncio.Future[Lane]] = deque()  # downloads in the middle of a page
        self.paced = False
        self.turns: deque[float] = deque()
        self.gap = 0.0
        self.started_at = 0.0
        self.confirmed_at = 0.0
        self.probe = False
        self.good_url = ""
        self.report: Report | None = None
        self.changed = True
        self.queued = False
        self.timer: asyncio.TimerHandle | None = None
        self.finished = 0
        self.finished_before = 0
        self.window_at = monotonic()

    @property
    def waiting(self) -> int:
        return len(self.leases) + len(self.urgent)

    def recent_pages(self, now: float) -> int:
        windows = (now - self.window_at) / PREFETCH_WINDOW
        if windows >= 1:
            self.finished_before = int(self.finished / windows)
            self.finished, self.window_at = 0, now
        return max(self.finished, self.finished_before)


class Lanes:
    def __init__(
        self,
        capacity: int,
        *,
        may_start: Callable[[], bool],
        start: Callable[[Lease, Lane], None],
        give_up: Callable[[Lease, str], None],
        release: Callable[[Lease], None],
        call_soon: Callable[[], None],
    ) -> None:
        self.capacity = capacity
        self.open = 0
        self._may_start = may_start
        self._start = start
        self._give_up = give_up
        self._release = release
        self._call_soon = call_soon
        self._lanes: dict[bytes, Lane] = {}
        self._runnable: deque[Lane] = deque()
        # With one request at a time, nothing is leased ahead and the order is exact.
        self._prefetch = min(PREFETCH_PER_SLOT * (capacity - 1), MAX_PREFETCH)

    def is_well_fed(self) -> bool:
        """Whether most lanes have their next request at hand, or could not use one."""
        lanes = self._lanes.values()
        hungry = sum(not lane.leases and lane.open < lane.held for lane in lanes)
        return hungry * 4 < len(lanes)

    def for_call(self) -> dict[str, Any]:
        """The lanes' part of the next call. Slots that nothing waits for are given up here."""
        now, described, slots, busy = monotonic(), [], 0, 0
        most_ahead = -(-self._prefetch // max(1, len(self._lanes)))
        for lane in self._lanes.values():
            waiting = lane.waiting
            busy += lane.open + waiting > 0
            if lane.changed or (waiting and now - lane.confirmed_at > RENEW_AFTER):
                described.append(self._describe(lane, min(most_ahead, lane.recent_pages(now))))
            slots += lane.held
        return {
            "lanes": described,
            "capacity": self.capacity,
            "slots": slots,
            "busy_lanes": busy,
            "all_lanes": len(self._lanes),
        }

    def take_grants(self, grants: list[dict[bytes, Any]], *, fresh: bool) -> None:
        """`fresh` is false when the reply was so long on its way that Redis may have moved on."""
        now = monotonic()
        for grant in grants:
            lane = self._lane(grant[b"host"])
            entries = grant.get(b"entries", ())
            lane.leases.extend(map(Lease, entries, grant.get(b"memos") or [b""] * len(entries)))
            lane.held = max(lane.held, grant[b"slots"])
            # Trouble that Redis has not heard of yet outranks its grant.
            lane.slots = 0 if lane.report and lane.report.halts else grant[b"slots"]
            lane.changed |= lane.slots < lane.held and lane.open < lane.held
            lane.confirmed_at = now if fresh else 0
            lane.probe = b"probe" in grant
            lane.good_url = grant.get(b"good_url", b"").decode()
            lane.paced = b"turns" in grant
            if lane.paced:
                lane.gap = grant[b"gap"] / 1000
                lane.turns.extend(now + turn / 1000 for turn in grant[b"turns"])
            if b"dead" in grant:
                self._fail_waiting(lane, grant[b"dead"].decode(errors="replace"))
            elif not grant[b"slots"] and not lane.paced:
                self._hand_back(lane)
            self._offer(lane)
        for grant in grants:
            lane = self._lane(grant[b"host"])
            if not (lane.held or lane.open or lane.waiting or lane.report):
                del self._lanes[lane.host]
        self.pump()

    def add(self, lease: Lease) -> None:
        """Takes a lease that came without a slot."""
        lane = self._lane(unpack_entry(lease.entry).host)
        lane.leases.append(lease)
        lane.changed = True
        self._call_soon()

    async def acquire(self, host: bytes) -> Lane:
        """Waits for a slot outside any lease. The caller must `finish` it."""
        lane = self._lane(host)
        waiter: asyncio.Future[Lane] = asyncio.get_running_loop().create_future()
        lane.urgent.append(waiter)
        lane.changed = True
        self._serve_urgent(lane)
        if not waiter.done():
            self._call_soon()
        try:
            return await waiter
        except asyncio.CancelledError:
            if waiter in lane.urgent:
                lane.urgent.remove(waiter)
            elif not waiter.cancelled() and not waiter.exception():
                self.finish(lane)
            raise

    def finish(self, lane: Lane) -> None:
        lane.open -= 1
        self.open -= 1
        lane.finished += 1
        lane.changed = True
        if len(lane.leases) * 2 <= min(max(lane.finished, lane.finished_before), self._prefetch):
            self._call_soon()
        self._offer(lane)
        self.pump()

    def report(self, host: bytes) -> Report:
        """Where to note how a download from this host went."""
        lane = self._lane(host)
        lane.changed = True
        if lane.report is None:
            lane.report = Report()
        return lane.report

    def halt(self, host: bytes) -> None:
        """Starts nothing more for this host until Redis has heard its report."""
        self._lane(host).slots = 0
        self._call_soon()

    def hand_back_all(self) -> None:
        for lane in self._lanes.values():
            self._hand_back(lane)

    def forget_grants(self) -> None:
        """After a gap: the leases and slots are gone, but open downloads still count."""
        for lane in self._lanes.values():
            lane.leases.clear()
            lane.turns.clear()
            lane.slots, lane.changed = 0, True

    def pump(self) -> None:
        """Starts what may start, one request a host in turn."""
        runnable = self._runnable
        if not (runnable and self.open < self.capacity and self._may_start()):
            return
        now = monotonic()
        while runnable and self.open < self.capacity:
            lane = runnable.popleft()
            if lane.leases and self._take_slot(lane, now):
                runnable.append(lane)
                self._start(lane.leases.popleft(), lane)
            else:
                lane.queued = False

    def _lane(self, host: bytes) -> Lane:
        lane = self._lanes.get(host)
        if lane is None:
            lane = self._lanes[host] = Lane(host)
        return lane

    def _describe(self, lane: Lane, ahead: int) -> dict[str, Any]:
        waiting = lane.waiting
        while len(lane.turns) > waiting:
            lane.turns.pop()
        lane.slots = min(lane.slots, lane.open + (len(lane.turns) if lane.paced else waiting))
        lane.held = max(lane.open, lane.slots)
        described: dict[str, Any] = {
            "host": lane.host,
            "held": lane.held,
            "open": lane.open,
            "waiting": waiting,
            "urgent": len(lane.urgent),
            "turns": len(lane.turns),
            "ahead": ahead,
        }
        if lane.report:
            described["report"] = lane.report.for_call()
        lane.report, lane.changed = None, False
        return described

    def _offer(self, lane: Lane) -> None:
        if lane.urgent:
            self._serve_urgent(lane)
        if lane.leases and not lane.queued:
            lane.queued = True
            self._runnable.append(lane)

    def _serve_urgent(self, lane: Lane) -> None:
        # These ignore the node's capacity, which the pages that wait for them may have filled.
        while lane.urgent:
            if lane.urgent[0].cancelled():
                lane.urgent.popleft()
            elif self._take_slot(lane, monotonic()):
                lane.urgent.popleft().set_result(lane)
            else:
                return

    def _take_slot(self, lane: Lane, now: float) -> bool:
        if lane.open >= lane.slots or now - lane.confirmed_at > GRANT_LIFE:
            return False
        if lane.paced and not self._take_turn(lane, now):
            return False
        lane.open += 1
        self.open += 1
        return True

    def _take_turn(self, lane: Lane, now: float) -> bool:
        # Turns used late would bunch up with the next ones.
        while lane.turns and now - lane.turns[0] > TURN_LIFE:
            lane.turns.popleft()
            lane.changed = True
        if not lane.turns:
            return False
        wait = max(lane.turns[0], lane.started_at + lane.gap * 0.8) - now
        if wait > 0.001:
            if lane.timer is None:
                lane.timer = asyncio.get_running_loop().call_later(wait, self._turn_is_due, lane)
            return False
        lane.turns.popleft()
        lane.started_at = now
        return True

    def _turn_is_due(self, lane: Lane) -> None:
        lane.timer = None
        self._offer(lane)
        self.pump()

    def _hand_back(self, lane: Lane) -> None:
        while lane.leases:  # last first, since each goes to the head of the queue
            self._release(lane.leases.pop())
            lane.changed = True
        if not lane.urgent:
            lane.turns.clear()

    def _fail_waiting(self, lane: Lane, trouble: str) -> None:
        while lane.leases:
            self._give_up(lane.leases.popleft(), trouble)
            lane.changed = True
        while lane.urgent:
            if not (waiter := lane.urgent.popleft()).done():
                waiter.set_exception(HostGivenUp(trouble))
