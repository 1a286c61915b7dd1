"""The bytes of a queued request: a header that Lua can read, then the serialised request.

The header is two pickle strings, each pushed and popped, so with the default serialiser the
whole entry is still a pickle that scrapy-redis can load:

    C 22 <serial:5> <page id:12> <priority:4> <deliveries:1> 0   C <n> <host:n> 0   <payload>

The host is left empty where it is that of the payload's first URL.

A lease holds such an entry, or a seed, an unconverted scrapy-redis entry or a spider's
start(), told apart by the first byte.
"""

from __future__ import annotations

import re
import struct
from typing import NamedTuple

import mmh3

REQUEST, SEED, OLD_ENTRY, START = b"C", b"S", b"O", b"T"

_HEADER = struct.Struct(">2s5s12siB2sB")
_MAX_PRIORITY = 2**31 - 1
_MAX_HOST_BYTES = 255
_FIRST_HOST = re.compile(rb"://([^/:]*)").search  # as in lua/lib/queues.lua


class Entry(NamedTuple):
    serial: bytes  # given by Redis: names the lease, and keeps equal priorities in order
    page_id: bytes
    deliveries: int  # how many nodes died holding it
    host: bytes
    payload: bytes


def pack_entry(page_id: bytes, priority: int, host: bytes, payload: bytes) -> bytes:
    if not -_MAX_PRIORITY <= priority <= _MAX_PRIORITY:
        priority = _MAX_PRIORITY if priority > 0 else -_MAX_PRIORITY
    if _first_host(payload) == host:
        host = b""
    header = _HEADER.pack(b"C\x16", b"", page_id, priority, 0, b"0C", len(host))
    return b"%b%b0%b" % (header, host, payload)


def unpack_entry(entry: bytes) -> Entry:
    _, serial, page_id, _, deliveries, _, length = _HEADER.unpack_from(entry)
    end = _HEADER.size + length
    host, payload = entry[_HEADER.size : end], entry[end + 1 :]
    return Entry(serial, page_id, deliveries, host or _first_host(payload), payload)


def _first_host(payload: bytes) -> bytes:
    found = _FIRST_HOST(payload)
    return found[1] if found else b""


def host_key(name: str) -> bytes:
    host = name.encode(errors="replace") or b"-"
    return host if len(host) <= _MAX_HOST_BYTES else digest(host).hex().encode()


def digest(data: bytes) -> bytes:
    """The 16 bytes by which the filter knows something."""
    return mmh3.mmh3_x64_128_digest(data)


def derived_id(request_digest: bytes, origin: bytes) -> bytes:
    """The page id of a request that bypasses the filter: the same if its origin is replayed.

    A filtered request's id is the start of its digest. Both kinds begin alike for one URL,
    which is how a page finds its memo.
    """
    return request_digest[:6] + digest(request_digest + origin)[:6]
