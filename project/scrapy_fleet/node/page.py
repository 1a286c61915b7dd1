"""One lease while a node handles it. All that the handling yields is tied to it by context."""

from __future__ import annotations

from contextvars import ContextVar
from dataclasses import dataclass, field
from enum import Enum
from time import monotonic
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import asyncio

    from scrapy import Request

    from scrapy_fleet.frontier.lanes import Lane
    from scrapy_fleet.frontier.log import Log, Record


class Kind(Enum):
    REQUEST = "request"
    SEED = "seed"
    START = "start"


@dataclass(slots=True, eq=False)
class Page:
    kind: Kind
    serial: bytes
    id: bytes
    held: bytes  # what was leased, and is queued again if a failure is retried
    log: Log  # of the incarnation that leased it: after a gap, nothing reads that log
    request: Request | None = None
    memo: bytes = b""
    lane: Lane | None = None  # set while it holds a slot
    task: asyncio.Task[None] | None = None
    # Items and unfiltered requests go to Redis with the ack, so a replay cannot double them.
    with_ack: list[Record] = field(default_factory=list)
    with_ack_bytes: int = 0
    spilled: bool = False
    items: int = 0
    stored: dict[int, int] = field(default_factory=dict)  # by ordinal: a pipeline can add items
    unfiltered: dict[bytes, int] = field(default_factory=dict)
    public: bool = False  # served from a public address, or descended from such a page
    downloading: int = 0
    progress_at: float = field(default_factory=monotonic)
    stuck: bool = False
    requeued: bool = False
    failed: bool = False
    ended: bool = False


_current: ContextVar[Page | None] = ContextVar("fleet_page", default=None)
enter_page = _current.set
leave_page = _current.reset

# The place of the item being processed among its page's items.
item_ordinal: ContextVar[int] = ContextVar("fleet_item_ordinal", default=-1)


def current_page() -> Page | None:
    """The page being handled. A timer that a callback set can outlive its page."""
    page = _current.get()
    return None if page is None or page.ended else page


def current_request() -> Request | None:
    """The leased request, as opposed to one that is downloaded in the middle of its page."""
    page = current_page()
    return page.request if page else None
