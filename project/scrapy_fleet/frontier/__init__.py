"""All crawl state in Redis. Imports no Scrapy."""
