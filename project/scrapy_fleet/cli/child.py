"""Runs a node or a consumer for `fleet crawl`, and stops it if the parent dies.

Usage: python -m scrapy_fleet.cli.child node SPIDER [ARGS] | fleet ARGS
"""

import os
import signal
import sys
import threading


def _stop_when_orphaned(lifeline: int) -> None:
    os.read(lifeline, 1)  # returns when the parent's end of the pipe closes
    os.kill(os.getpid(), signal.SIGTERM)


def _run_node(spider: str, *arguments: str) -> None:
    from scrapy.cmdline import execute

    from scrapy_fleet.cli.project import project_settings

    settings = project_settings(spider)
    # Through the environment, because a command line would show the password.
    settings.set("REDIS_URL", os.environ["REDIS_URL"], "cmdline")
    settings.setdict({"FLEET_EXIT_WHEN_DONE": True, "FLEET_STORE_ITEMS": True}, "cmdline")
    settings.setdict({"LOG_LEVEL": "INFO", "TELNETCONSOLE_ENABLED": False}, "addon")
    execute(["scrapy", "crawl", spider, *arguments], settings)


if __name__ == "__main__":
    threading.Thread(target=_stop_when_orphaned, args=(0,), daemon=True).start()
    if sys.argv.pop(1) == "node":
        _run_node(*sys.argv[1:])
    else:
        from scrapy_fleet.cli.main import main

        main()
