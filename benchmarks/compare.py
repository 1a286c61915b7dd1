"""The same crawl by this project and by its peers, in pages a CPU-second.

Every contestant follows the links to .html pages of the site, with the same number of requests
open, and writes each page's URL, status, title, description, visible text and language: to Redis
if it uses Redis, else to a file. Redis keeps an append-only file. Ours obey robots.txt, and the
peers skip it.

Stock Scrapy needs minutes for the whole shop. So only the `site` spider and the bare loop crawl
all of it, the others crawl a smaller shop of the same pages, and their long runs are repeated
less often. --full lifts both savings, and takes hours.
"""

import math
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from benchmarks.harness import peers, sites
from benchmarks.harness.hot_spots import print_hot_spots
from benchmarks.harness.race import CONTESTANTS, FIELDS, race
from benchmarks.harness.report import (
    count,
    judge,
    medians,
    parser_for,
    print_machine,
    print_table,
    progress,
    require,
    take_turns,
)

BASELINES = ("scrapy-redis", "crawlee", "bare")
CRAWL_THE_WHOLE_SHOP = ("site", "bare")
RUN_ONCE = ("shop-tls", "shop-slow")
TARGETS = [("site", "scrapy-redis", 8), ("site", "crawlee", 2.5), ("addon", "scrapy-redis", 2.5)]
METHOD = """
Rates are pages a second. "Whole" counts the crawler's process from start to exit. "Net" takes off
the contestant's start-up, as measured above. Ratios are of pages a CPU-second: net, and in brackets
whole, where both crawled the same number of pages. Targets are judged net. Every run gave the same
URLs as the bare loop, each once, with the same status, title, description, language and visible
text; text is compared without its white space."""


def parse_options(argv):
    parser = parser_for(__doc__)
    add = parser.add_argument
    for name, choices in ("sites", list(sites.TITLES)), ("contestants", list(CONTESTANTS)):
        add(f"--{name}", nargs="+", choices=choices, default=choices, help="to run")
    add("--shop-pages", type=count, default=20_000, help="the shop's size")
    add("--small-shop-pages", type=count, default=1000, help="its size for slower contestants")
    add("--seconds", type=count, default=20, help="the others repeat until they have run so long")
    add("--full", action="store_true", help="every contestant, the whole shop, every repeat")
    add("--open", type=count, default=64, help="requests open; shop-slow has 1,000")
    add(
        "--profile",
        type=lambda name: Path(name).resolve(),
        metavar="FILE",
        help="profile the first contestant on the first site instead: with cProfile if FILE ends "
        "in .prof, else with py-spy, as collapsed stacks",
    )
    return parser.parse_args(argv)


class Course:
    """A site being served, and the pages that the bare loop finds on it."""

    def __init__(self, site, settings):
        self.site, self._settings = site, settings
        progress("bare: the reference crawl")
        figures, self._expected = race(CONTESTANTS["bare"], site, site.seeds, site.pages)
        self.pages = len(self._expected)
        whole = self.pages == site.pages if site.pages else self.pages > 100
        require(whole, f"the reference crawl found {self.pages} pages")
        self._unused_runs = {"bare": figures}

    def run(self, name, profile=None):
        if name in self._unused_runs and not profile:
            return self._unused_runs.pop(name) | {"pages": self.pages}
        site, expected = self.site, self._expected
        figures, found = race(
            CONTESTANTS[name], site, site.seeds, self.pages, self._settings, profile
        )
        missing, extra = sorted(expected.keys() - found), sorted(found.keys() - expected)
        require(
            not missing and not extra,
            f"{name} missed {len(missing)} pages {missing[:3]} and added {len(extra)} {extra[:3]}",
        )
        for field in FIELDS:
            wrong = [url for url in expected if found[url][field] != expected[url][field]]
            require(not wrong, f"{name} has another {field} on {len(wrong)} pages: {wrong[:3]}")
        return figures | {"pages": self.pages}


@contextmanager
def served(name, shop_pages, options):
    with (
        tempfile.TemporaryDirectory() as directory,
        sites.serve(name, Path(directory), shop_pages, options.open) as site,
    ):
        yield site


def measure_start_ups(options):
    with served("shop", 1, options) as site:
        start_ups = take_turns(
            options.contestants,
            options.repeats,
            lambda name: race(CONTESTANTS[name], site, site.empty_seeds, 1, options.settings)[0],
        )
    rows = [
        [CONTESTANTS[name].label, f"{f['cpu']:.2f}", f"{f['wall']:.2f}", f"{f['memory'] / 1e6:.0f}"]
        for name, f in start_ups.items()
    ]
    title = f"Start-up: a process that crawls one page, median of {options.repeats}"
    print_table(title, ["", "CPU seconds", "Wall seconds", "Peak MB"], rows)
    return start_ups


def shop_size(site_name, contestant, options):
    if options.full or site_name in sites.MANUALS or contestant in CRAWL_THE_WHOLE_SHOP:
        return options.shop_pages
    return min(options.shop_pages, options.small_shop_pages)


def run_rounds(site_name, options):
    """Each contestant's runs. They alternate, so that all of them meet the same machine."""
    sizes = {name: shop_size(site_name, name, options) for name in options.contestants}
    runs = {name: [] for name in options.contestants}
    rounds = 1 if site_name in RUN_ONCE and not options.full else options.repeats
    with ExitStack() as stack:
        courses = {
            size: Course(stack.enter_context(served(site_name, size, options)), options.settings)
            for size in set(sizes.values())
        }
        for turn in range(1, rounds + 1):
            for name, done in runs.items():
                in_time = sum(run["wall"] for run in done) < options.seconds
                if in_time or options.full or name == "site":
                    progress(f"{name} on {site_name}: run {turn}")
                    done.append(courses[sizes[name]].run(name))
    return runs


def summarise(runs, start_up):
    figures = medians(runs)

    def net_rate(clock):
        spent = figures[clock] - start_up[clock]
        # Under a tenth of the start-up, the difference is noise.
        return (figures["pages"] - 1) / spent if spent > start_up[clock] / 10 else math.nan

    return figures | {
        "runs": len(runs),
        "net": net_rate("cpu"),
        "whole": figures["pages"] / figures["cpu"],
        "wall_net": net_rate("wall"),
    }


def ratio_cell(figures, base):
    whole = f" ({figures['whole'] / base['whole']:.2f})" * (figures["pages"] == base["pages"])
    return f"{figures['net'] / base['net']:.2f}{whole}"


def print_results(title, results):
    baselines = [name for name in BASELINES if name in results]
    header = ["", "Pages", "Runs", "CPU, net", "CPU, whole"]
    header += [f"to {CONTESTANTS[name].label}" for name in baselines]
    header += ["Wall, net", "Peak MB", "Redis µs a page", "Round trips a page"]
    rows = []
    for name, figures in results.items():
        pages, row = figures["pages"], [CONTESTANTS[name].label]
        row += [f"{figures[figure]:,.0f}" for figure in ("pages", "runs", "net", "whole")]
        row += [ratio_cell(figures, results[base]) for base in baselines]
        row += [f"{figures['wall_net']:,.0f}", f"{figures['memory'] / 1e6:.0f}"]
        if "redis_cpu" in figures:
            row += [f"{figures['redis_cpu'] / pages * 1e6:,.0f}"]
            row += [f"{figures['round_trips'] / pages:.2f}"]
        else:
            row += ["-", "-"]
        rows.append(row)
    print_table(title, header, rows)


def judge_results(results):
    for name, base, least in TARGETS:
        if name in results and base in results:
            claim = f"{CONTESTANTS[name].label} to {CONTESTANTS[base].label}"
            judge(claim, results[name]["net"] / results[base]["net"], least=least)
    if site := results.get("site"):
        judge("its Redis round trips a page", site["round_trips"] / site["pages"], most=0.2)
        judge("its Redis µs a page", site["redis_cpu"] / site["pages"] * 1e6, most=100, form=".0f")


def profile(options):
    site_name, name, path = options.sites[0], options.contestants[0], options.profile
    path.unlink(missing_ok=True)
    with served(site_name, shop_size(site_name, name, options), options) as site:
        pages = Course(site, options.settings).run(name, path)["pages"]
    require(path.exists(), "the profiler wrote nothing")
    print_hot_spots(path)
    print(f"Wrote {path}: {name} on {site_name}, {pages:,} pages.")


def main(argv):
    options = parse_options(argv)
    print_machine(options, peers.install())
    if options.profile:
        profile(options)
        return
    start_ups = measure_start_ups(options)
    for site_name in options.sites:
        runs = run_rounds(site_name, options)
        results = {name: summarise(runs[name], start_ups[name]) for name in runs}
        print_results(sites.TITLES[site_name], results)
        judge_results(results)
    print(METHOD)
