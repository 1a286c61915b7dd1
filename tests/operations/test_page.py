"""The dashboard's page in real Chromium, over a live crawl."""

import re
import threading
from html import escape

from playwright.sync_api import expect, sync_playwright

from scrapy_fleet.download.chromium import _QUIET_FLAGS
from tests.operations.tools import dashboard, report, report_when
from tests.support.fleet import Fleet
from tests.support.servers import find_program
from tests.support.site import Site, page, tree

MARKUP = "<img src=x onerror=\"document.title='run'\"><b>bold</b> & co"


def test_an_operator_watches_and_steers_a_crawl(tmp_path, redis_url):
    mended, branches = threading.Event(), tree(100_000, fan_out=20, delay=0.1)

    def serve(visit):
        if visit.path == "/broken" and mended.is_set():
            return page(escape(MARKUP))
        return branches(visit)

    with Site(serve) as site, Fleet(tmp_path, redis_url) as fleet, sync_playwright() as playwright:
        fleet.env["FLEET_DASHBOARD_TOKEN"] = "s3cret"
        fleet.start(CONCURRENT_REQUESTS_PER_DOMAIN=2)
        browser = playwright.chromium.launch(
            executable_path=find_program("chromium"), args=_QUIET_FLAGS
        )
        tab, requested, complaints = browser.new_page(), [], []
        tab.on("request", lambda request: requested.append(request.url))
        tab.on("pageerror", lambda error: complaints.append(str(error)))
        tab.on("console", lambda note: note.type == "error" and complaints.append(note.text))
        expect.set_options(timeout=60_000)
        state = tab.locator("#headline .pill")

        def press(name):
            tab.get_by_role("button", name=name, exact=True).click()

        def add_seeds(text):
            tab.locator("#seeds").fill(text)
            press("Add")

        with dashboard(fleet) as web:
            tab.goto(web.url)
            tab.locator("#token").fill("wrong")
            press("Sign in")
            expect(tab.locator("#login-error")).to_have_text("That token is wrong.")
            tab.locator("#token").fill("s3cret")
            press("Sign in")
            expect(state).to_have_text("idle")

            press("Add seeds")
            add_seeds(f"{site.url}/broken\nno URL")
            expect(tab.locator("#seed-error")).to_contain_text("Line 2")
            add_seeds(f"{site.url}/broken")
            expect(tab.locator("#failures")).to_contain_text(f"HTTP 404{site.url}/broken")
            mended.set()
            press("Retry HTTP 404")
            expect(tab.locator("#failures")).to_contain_text("Nothing has failed")
            expect(tab.locator("#items li .strong")).to_have_text([MARKUP])
            assert tab.locator("#items img, #items b").count() == 0
            assert site.counts() == {"/broken": 2}

            fleet.seed(f"{site.url}/0")
            done = tab.locator("#figures .value").first
            expect(state).to_have_text("running")
            expect(done).to_have_text(re.compile(r"\d\d"))
            expect(tab.locator("#nodes")).to_contain_text(f":{fleet.nodes[0].pid}")
            expect(tab.locator("#notices")).to_contain_text("limit of 2 requests")

            press("Pause")
            expect(state).to_have_text("paused")
            stopped_at = report_when(fleet, lambda status: not status["in_flight"])["done"]
            expect(done).to_have_text(f"{stopped_at:,}")
            assert report(fleet)["done"] == stopped_at
            press("Resume")
            expect(done).not_to_have_text(f"{stopped_at:,}")
            press("Pause 127.0.0.1")
            expect(tab.locator("#hosts .pill")).to_have_text("paused")
            press("Resume 127.0.0.1")
            expect(tab.locator("#hosts .pill")).to_have_text("ok")

            def ground():
                return tab.locator("body").evaluate(
                    "body => getComputedStyle(body).backgroundColor"
                )

            light = ground()
            tab.emulate_media(color_scheme="dark")
            assert ground() != light
            tab.set_viewport_size({"width": 360, "height": 740})
            assert tab.locator("html").evaluate("root => root.scrollWidth") <= 360

            assert all(url.startswith(web.url) for url in requested)
            assert [text for text in complaints if not re.search("status of 40[01]", text)] == []
        expect(tab.locator("#outage")).to_contain_text("does not answer")
        browser.close()
