"""Runs the named spiders in one process, as a user's script does."""

import sys

from scrapy.crawler import CrawlerProcess
from scrapy.utils.project import get_project_settings

process = CrawlerProcess(get_project_settings())
for name in sys.argv[1:]:
    process.crawl(name, **({"size": 20} if name == "start" else {}))
process.start()
