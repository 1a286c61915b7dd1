"""Moves items from Redis to SQL and back out. Imports neither Scrapy nor scrapy_fleet."""
