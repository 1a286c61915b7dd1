"""Assembles the Lua scripts and calls them: one MessagePack value in, one out."""

from __future__ import annotations

import re
from functools import cache
from importlib.resources import files
from typing import TYPE_CHECKING, Any

import msgpack

from scrapy_fleet.frontier.keys import Keys, lua_key_table

if TYPE_CHECKING:
    from redis import Redis

FORMAT_VERSION = 1

_INCLUDE = re.compile(r"^--include (.+)$", re.MULTILINE)


@cache
def source(name: str, flags: str = "allow-oom") -> str:
    """The script `name` with its includes. Without `allow-oom`, a full Redis refuses it whole."""
    folder = files(__package__) / "lua"

    def included(match: re.Match[str]) -> str:
        return "".join((folder / "lib" / f"{lib}.lua").read_text() for lib in match[1].split())

    body = _INCLUDE.sub(included, (folder / f"{name}.lua").read_text())
    shebang = f"#!lua flags={flags}" if flags else "#!lua"
    return f"{shebang}\nlocal FORMAT_VERSION = {FORMAT_VERSION}\n{lua_key_table()}{body}"


def pack(value: object) -> bytes:
    # Redis's cmsgpack predates the bin type.
    packed: bytes = msgpack.packb(value, use_bin_type=False, unicode_errors="replace")
    return packed


def pack_sync(call: dict[str, Any]) -> list[bytes]:
    """The arguments of `sync.lua`. Lua hashes every string that it meets, so items, which are
    large, travel beside the packed call and not inside it."""
    records = [record for record in call["log"] if record[0] != "item"]
    items = [record[1] for record in call["log"] if record[0] == "item"]
    return [pack(call | {"log": records}), b"", *items]


def unpack(reply: bytes) -> dict[str, Any]:
    """A script's reply. Its text stays bytes, and Lua's empty table arrives as a list."""
    return {key.decode(): value for key, value in dict(msgpack.unpackb(reply, raw=True)).items()}


def run_script(
    client: Redis, keys: Keys, name: str, call: object, flags: str = "allow-oom"
) -> dict[str, Any]:
    script = client.register_script(source(name, flags))
    return unpack(script(keys.for_scripts(), [pack(call)]))
