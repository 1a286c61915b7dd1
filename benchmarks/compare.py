"""The same crawl by this project and by its peers, in pages a CPU-second.

Every contestant follows the links to .html pages of the site, with the same number of requests
open, and writes each page's URL, status, title, description, visible text and language: to Redis
if it uses Redis, else to a file. Ours obey robots.txt, and the peers skip it.
"""

import tempfile
from pathlib import Path

from benchmarks.harness import peers, sites
from benchmarks.harness.race import CONTESTANTS, FIELDS, race
from benchmarks.harness.report import (
    count,
    parser_for,
    print_machine,
    print_table,
    require,
    take_turns,
)

BASELINES = ("scrapy-redis", "crawlee", "bare")
METHOD = """\
Rates are pages a second. "Whole" counts the crawler's process from start to exit. "Net" takes off
the cost of a one-page crawl by the same contestant, which is its start-up and shutdown. Ratios are
of pages a CPU-second, net and (whole). The wall rate includes start-up. Every run gave the same
URLs, each once, with the same status, title, description, language and visible text; text is
compared without its white space."""


def parse_options(argv):
    parser = parser_for(__doc__)
    for name, choices in ("sites", list(sites.TITLES)), ("contestants", list(CONTESTANTS)):
        parser.add_argument(f"--{name}", nargs="+", choices=choices, default=choices, help="to run")
    parser.add_argument("--shop-pages", type=count, default=20_000, help="the shop's size")
    parser.add_argument("--open", type=count, default=64, help="requests open; shop-slow has 1,000")
    parser.add_argument(
        "--profile",
        type=lambda name: Path(name).resolve(),
        metavar="FILE",
        help="profile the first contestant on the first site instead: with cProfile if FILE ends "
        "in .prof, else with py-spy, as collapsed stacks",
    )
    return parser.parse_args(argv)


def check_pages(name, found, expected):
    missing, extra = sorted(expected.keys() - found), sorted(found.keys() - expected)
    require(
        not missing and not extra,
        f"{name} missed {len(missing)} pages {missing[:3]} and added {len(extra)} {extra[:3]}",
    )
    for field in FIELDS:
        wrong = [url for url in expected if found[url][field] != expected[url][field]]
        require(not wrong, f"{name} has another {field} on {len(wrong)} pages: {wrong[:3]}")


def reference_pages(site):
    """The bare loop's result. This run also brings the site's files into the page cache."""
    _, pages = race(CONTESTANTS["bare"], site, site.seeds, site.pages)
    whole = len(pages) == site.pages if site.pages else len(pages) > 100
    require(whole, f"the reference crawl found {len(pages)} pages")
    return pages


def measure(name, site, expected, settings):
    contestant, pages = CONTESTANTS[name], len(expected)
    empty, _ = race(contestant, site, site.empty_seeds, 1, settings)
    figures, found = race(contestant, site, site.seeds, pages, settings)
    check_pages(name, found, expected)
    return figures | {"start_up": empty["cpu"]}


def print_results(title, pages, results):
    def rates(figures):
        net = figures["cpu"] - figures["start_up"]
        # Under a tenth of the start-up, the difference is noise.
        measurable = net > figures["start_up"] / 10
        return (pages - 1) / net if measurable else float("nan"), pages / figures["cpu"]

    baselines = {name: rates(results[name]) for name in BASELINES if name in results}
    rows = []
    for name, figures in results.items():
        net, whole = rates(figures)
        row = [CONTESTANTS[name].label, f"{net:,.0f}", f"{whole:,.0f}"]
        row += [f"{net / base[0]:.2f} ({whole / base[1]:.2f})" for base in baselines.values()]
        row += [f"{pages / figures['wall']:,.0f}", f"{figures['memory'] / 1e6:.0f}"]
        if "redis_cpu" in figures:
            row += [f"{figures['redis_cpu'] / pages * 1e6:,.0f}"]
            row += [f"{figures['round_trips'] / pages:.2f}"]
        else:
            row += ["-", "-"]
        rows.append(row)
    header = ["", "CPU, net", "CPU, whole"]
    header += [f"to {CONTESTANTS[name].label}" for name in baselines]
    header += ["Wall", "Peak MB", "Redis µs a page", "Round trips a page"]
    print_table(title, header, rows)


def compare_on(name, options):
    with (
        tempfile.TemporaryDirectory() as directory,
        sites.serve(name, Path(directory), options.shop_pages, options.open) as site,
    ):
        expected = reference_pages(site)
        pages = len(expected)
        if options.profile:
            first = options.contestants[0]
            options.profile.unlink(missing_ok=True)
            _, found = race(
                CONTESTANTS[first], site, site.seeds, pages, options.settings, options.profile
            )
            check_pages(first, found, expected)
            require(options.profile.exists(), "the profiler wrote nothing")
            print(f"Wrote {options.profile}: {first} on {name}, {pages:,} pages.")
            return
        results = take_turns(
            options.contestants,
            options.repeats,
            lambda contestant: measure(contestant, site, expected, options.settings),
        )
    title = f"{sites.TITLES[name]}: {pages:,} pages, {site.open_requests:,} requests open"
    print_results(f"{title}, median of {options.repeats}", pages, results)


def main(argv):
    options = parse_options(argv)
    print_machine(options, peers.install())
    if options.profile:
        compare_on(options.sites[0], options)
        return
    for name in options.sites:
        compare_on(name, options)
    print(METHOD)
