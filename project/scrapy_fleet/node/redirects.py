"""Tells Redis what it needs to follow each redirect without losing a page or parsing one twice."""

from __future__ import annotations

from typing import TYPE_CHECKING

from scrapy_fleet.node.codec import PUBLIC_ONLY
from scrapy_fleet.node.outbox import SEED, site_of

if TYPE_CHECKING:
    from scrapy import Request
    from scrapy.statscollectors import StatsCollector

    from scrapy_fleet.frontier.log import Record
    from scrapy_fleet.node.outbox import Outbox
    from scrapy_fleet.node.page import Page

RETURNED = "fleet_returned"  # meta: the chain has come back to one of its own URLs


class Redirects:
    def __init__(self, outbox: Outbox, stats: StatsCollector) -> None:
        self._outbox = outbox
        self._stats = stats

    def follow(self, page: Page, request: Request) -> None:
        page.requeued = True
        if not self._stays_on_site(request):
            self._stats.inc_value("offsite/filtered")
            self.drop(page)
            return
        if page.public:
            request.meta[PUBLIC_ONLY] = True
        self._outbox.with_ack(page, self._record(page, request))

    def drop(self, page: Page) -> None:
        """The page is no page, and may lead its next visitor somewhere else."""
        assert page.request is not None
        source = self._outbox.fingerprints.digest(page.request)
        self._outbox.with_ack(page, ("dropped_redirect", source))

    def land(self, page: Page, request: Request) -> None:
        """Notes that a URL which has redirected before is a page after all."""
        del request.meta[RETURNED]
        self._outbox.with_ack(page, ("landed", self._outbox.fingerprints.digest(request)))

    def _stays_on_site(self, request: Request) -> bool:
        outbox = self._outbox
        if not outbox.on_seed_sites:
            return True
        if request.meta.get("is_start_request"):
            outbox.seed_sites.share(site_of(request))
        return site_of(request) in outbox.seed_sites

    def _record(self, page: Page, request: Request) -> Record:
        assert page.request is not None
        outbox, meta = self._outbox, request.meta
        fingerprint = outbox.fingerprints.digest
        target, source = fingerprint(request), fingerprint(page.request)
        unfiltered = request.dont_filter or not outbox.fingerprints.filtering
        page_id = target[:6] + page.id[6:] if unfiltered else target[:12]
        if unfiltered and not meta.get(SEED):
            return ("forced_redirect", outbox.entry(request, page_id))
        meta.pop(RETURNED, None)
        if target == source or any(
            fingerprint(request.replace(url=url)) == target for url in meta["redirect_urls"][:-1]
        ):
            # As after a detour that sets a cookie: the target is seen, but was not parsed.
            meta[RETURNED] = True
        permanent = meta.get("redirect_reasons", [0])[-1] in (301, 308)
        kind = "forced_redirect" if unfiltered or RETURNED in meta else "redirect"
        return (kind, outbox.entry(request, page_id), target, source, permanent)
