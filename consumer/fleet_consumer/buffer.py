"""The items list in Redis, and the keys beside it.

| Key                        | Type       | Holds                                        |
|----------------------------|------------|----------------------------------------------|
| `<items>`                  | list       | entries waiting for a consumer               |
| `<items>:claimed:<name>`   | list       | the batch that a consumer is storing         |
| `<items>:tokens`           | hash       | consumer -> the token that acks its batch    |
| `<items>:heartbeats`       | sorted set | consumer -> when it was last heard from      |
| `<items>:consumers`        | hash       | consumer -> its health, as JSON              |
| `<items>:stored`           | string     | how many entries were stored                 |
| `<items>:refused`          | hash       | id -> the reason, a line break and the entry |
"""

import json
import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

import redis

DEAD_AFTER_SECONDS = 5
_FORGET_AFTER_SECONDS = 600
_MAX_BATCH_BYTES = 8 * 2**20
_RETRY_CHUNK = 100
_UNREPORTED = {"state": "idle", "stored": 0, "rows_per_second": 0.0, "last_error": None}


class Claim(NamedTuple):
    token: str
    at: int
    entries: list[bytes]
    full: bool


@cache
def _lua(name: str) -> str:
    return files("fleet_consumer").joinpath("lua", f"{name}.lua").read_text("utf-8")


class ItemBuffer:
    """An entry stays in Redis from its push until the consumer that claimed it acks it."""

    def __init__(self, client: redis.Redis, items_key: str) -> None:
        self.items_key = items_key
        self._client: Any = client
        self._claimed = f"{items_key}:claimed:"
        self._tokens = f"{items_key}:tokens"
        self._heartbeats = f"{items_key}:heartbeats"
        self._consumers = f"{items_key}:consumers"
        self._stored = f"{items_key}:stored"
        self._refused = f"{items_key}:refused"
        self._claim_keys = [items_key, self._heartbeats, self._consumers, self._tokens]

    def backlog(self) -> int:
        """Entries listed or claimed, and not yet stored."""
        return int(self._run("count_backlog", [self.items_key, self._heartbeats], [self._claimed]))

    def stored(self) -> int:
        return int(self._client.get(self._stored) or 0)

    def consumers(self) -> list[dict[str, Any]]:
        """Each has name, alive, state, heartbeat_age, stored, rows_per_second and last_error.

        The state is `idle`, `storing`, `waiting for the database` or `dead`.
        """
        pipeline = self._client.pipeline(transaction=False)
        pipeline.zrange(self._heartbeats, 0, -1, withscores=True).hgetall(self._consumers).time()
        heartbeats, reports, (seconds, microseconds) = pipeline.execute()
        consumers = []
        for name, heard in sorted(heartbeats):
            age = max(0.0, seconds + microseconds / 1e6 - heard)
            health = _UNREPORTED | json.loads(reports.get(name, "{}"))
            alive = age < DEAD_AFTER_SECONDS
            if not alive:
                health.update(state="dead", rows_per_second=0.0)
            consumers.append(
                {"name": name.decode(), "alive": alive, "heartbeat_age": round(age, 1), **health}
            )
        return consumers

    def refused_count(self) -> int:
        return int(self._client.hlen(self._refused))

    def refused(self) -> Iterator[tuple[str, str, bytes]]:
        """Yield (id, reason, entry) for each entry that was set aside."""
        for entry_id, kept in self._client.hscan_iter(self._refused, count=_RETRY_CHUNK):
            reason, _, entry = kept.partition(b"\n")
            yield entry_id.decode(), reason.decode(), entry

    def retry_refused(self, ids: Iterable[str] | None = None) -> int:
        """Put the named entries, or all, back on the list. Return how many."""
        # A fixed list, because a running consumer may refuse them again while we go.
        chosen = list(self._client.hkeys(self._refused) if ids is None else ids)
        keys = [self.items_key, self._refused]
        return sum(
            self._run("retry_refused", keys, chosen[start : start + _RETRY_CHUNK])
            for start in range(0, len(chosen), _RETRY_CHUNK)
        )

    def keys(self) -> list[str]:
        names = self._client.zrange(self._heartbeats, 0, -1)
        claimed = [self._claimed + name.decode() for name in names]
        return [*self._claim_keys, self._stored, self._refused, *claimed]

    def listed(self) -> int:
        """Entries that no consumer has claimed."""
        return int(self._client.llen(self.items_key))

    def claim(self, consumer: str, size: int) -> Claim:
        """Take a batch. Until it is acked, asking again gives the same one."""
        token = secrets.token_hex(8)
        limits = [size, _MAX_BATCH_BYTES, DEAD_AFTER_SECONDS, _FORGET_AFTER_SECONDS]
        seconds, microseconds, entries = self._run(
            "claim", self._claim_keys, [self._claimed, consumer, token, *limits]
        )
        full = len(entries) >= size or sum(map(len, entries)) >= _MAX_BATCH_BYTES
        return Claim(token, int(seconds) * 10**6 + int(microseconds), entries, full)

    def ack(self, consumer: str, claim: Claim, refused: Mapping[int, str]) -> bool:
        """Drop a stored batch. `refused` gives a one-line reason by position in the batch."""
        keys = [self._claimed + consumer, self._tokens, self._stored, self._refused]
        reasons = [part for pair in refused.items() for part in pair]
        return bool(self._run("ack", keys, [consumer, claim.token, *reasons]))

    def heartbeat(self, consumer: str, health: Mapping[str, Any]) -> None:
        self._run("heartbeat", [self._heartbeats, self._consumers], [consumer, json.dumps(health)])

    def leave(self, consumer: str) -> None:
        self._run("leave", [*self._claim_keys, self._claimed + consumer], [consumer])

    def _run(self, script: str, keys: Sequence[str], args: Sequence[Any]) -> Any:
        return self._client.register_script(_lua(script))(keys, args)
