"""What plugs into the Scrapy engine to make a process a node."""
