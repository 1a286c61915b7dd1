SPIDER_MODULES = ["shop.spiders"]

SCHEDULER = "scrapy_redis.scheduler.Scheduler"
DUPEFILTER_CLASS = "scrapy_redis.dupefilter.RFPDupeFilter"
ITEM_PIPELINES = {"scrapy_redis.pipelines.RedisPipeline": 300}
SCHEDULER_PERSIST = True

ADDONS = {"scrapy_fleet.Addon": 0}  # the new line
