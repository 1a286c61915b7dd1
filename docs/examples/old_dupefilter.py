import hashlib

from scrapy_redis.dupefilter import RFPDupeFilter
from w3lib.url import canonicalize_url


class OldDupeFilter(RFPDupeFilter):
    """The fingerprints of scrapy-redis before 0.8."""

    def request_fingerprint(self, request):
        text = request.method + canonicalize_url(request.url)
        return hashlib.sha1(text.encode() + request.body).hexdigest()
