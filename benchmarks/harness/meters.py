"""What Redis spends on a crawl."""

from tests.support.servers import RedisServer


def durable_redis(directory):
    """As in production, but with no rewrite of the file to land in one run and not the next."""
    return RedisServer(directory, "--appendonly", "yes", "--auto-aof-rewrite-percentage", "0")


def redis_totals(client):
    """CPU seconds, and replies sent: a pipeline's or script's reply is one write."""
    info = client.info()
    return info["used_cpu_user"] + info["used_cpu_sys"], info["total_writes_processed"]
