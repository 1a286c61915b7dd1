"""Whole crawls by real nodes: queues, seeds, items, stats and the end of a run."""

from tests.support.fleet import WALKER, Fleet
from tests.support.site import Site, tree


def test_two_nodes_fetch_each_page_once(tmp_path, redis_url):
    with Site(tree(400, delay=0.01)) as site, Fleet(tmp_path, redis_url, "walker", WALKER) as fleet:
        done = fleet.crawl(f"{site.url}/0", nodes=2, timeout=20)
        assert site.counts() == {f"/{n}": 1 for n in range(400)}
        assert sorted(i["url"] for i in fleet.items()) == sorted(
            f"{site.url}/{n}" for n in range(400)
        )
        assert (done.done, done.failed, done.pending, done.in_flight) == (400, 0, 0, 0)
        for node in fleet.nodes:
            node.stop()
        assert all(node["requests"] > 20 for node in fleet.snapshot().nodes)
