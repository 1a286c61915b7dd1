"""A program that installs its reactor after it has made its runner."""

from scrapy.crawler import CrawlerRunner
from scrapy.utils.log import configure_logging
from scrapy.utils.project import get_project_settings
from scrapy.utils.reactor import install_reactor
from twisted.internet.task import react

settings = get_project_settings()
configure_logging(settings)
runner = CrawlerRunner(settings)
install_reactor("twisted.internet.asyncioreactor.AsyncioSelectorReactor")
react(lambda _: runner.crawl("priority"))
