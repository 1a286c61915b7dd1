"""Runs the named spiders in one process, as a user's script does. Each writes its own feed."""

import os
import sys

from scrapy.crawler import CrawlerProcess
from scrapy.utils.project import get_project_settings

settings = get_project_settings()
settings["FEEDS"] = {f"%(name)s.{os.getpid()}.jsonl": {"format": "jsonlines"}}
process = CrawlerProcess(settings)
for name in sys.argv[1:]:
    process.crawl(name, **({"size": 20} if name == "start" else {}))
process.start()
