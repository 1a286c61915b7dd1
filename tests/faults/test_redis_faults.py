import time

import pytest

from fleet_consumer.redis_link import is_outage
from tests.support.relay import Relay
from tests.support.servers import RedisServer, SentinelGroup, wait_until

AOF = ("--appendonly", "yes", "--appendfsync", "always", "--auto-aof-rewrite-percentage", "0")


def said(processes, text):
    return [process.log.count(text) for process in processes]


def test_a_restart_that_loses_the_end_of_the_aof(start_trial, tmp_path, mysql_url):
    server = start_trial.enter(RedisServer(tmp_path / "redis", *AOF, password="r3dis-secret"))
    trial = start_trial(server.url, mysql_url)
    aof = next(server.directory.glob("appendonlydir/*.incr.aof"))
    kept = aof.stat().st_size
    trial.allow(200)
    wait_until(lambda: trial.buffer.stored() >= 300, 60, "more rows")
    done = trial.fleet.snapshot().done
    server.kill()
    with aof.open("r+b") as file:
        file.truncate(kept + 11)  # in the middle of a command
    wait_until(lambda: said(trial.nodes, "is away") == [1, 1], 20, "the nodes to notice")
    server.start()
    trial.fleet.client.connection_pool.disconnect()
    assert trial.fleet.snapshot().done < done - 100
    wait_until(lambda: said(trial.nodes, "joined run 1") == [2, 2], 20, "the nodes to see the gap")
    trial.assert_nothing_lost()
    assert said(trial.nodes, "is away") == [1, 1]
    assert said([*trial.nodes, trial.consumer], "r3dis-secret") == [0, 0, 0]


def test_after_a_long_outage_no_node_takes_anothers_work(start_trial, tmp_path):
    server = start_trial.enter(RedisServer(tmp_path / "redis", *AOF))
    trial = start_trial(server.url)
    server.kill()
    trial.allow(100)
    time.sleep(4)  # longer than the node timeout
    server.start()
    trial.fleet.client.connection_pool.disconnect()
    trial.assert_nothing_lost()
    assert said(trial.nodes, "Redis is back") == [1, 1]
    assert said(trial.nodes, "is dead") == [0, 0]
    assert max(trial.site.counts().values()) == 1


def test_full_memory(start_trial, redis_server, mysql_url):
    trial = start_trial(redis_server.url, mysql_url)
    redis_server.client().config_set("maxmemory", 1)
    trial.allow(200)
    wait_until(lambda: said(trial.nodes, "Redis is full") == [1, 1], 20, "the nodes to say so")
    with pytest.raises(Exception, match="maxmemory") as refusal:
        redis_server.client().set("probe", 1)
    assert is_outage(refusal.value)
    time.sleep(4)  # longer than the node timeout: heartbeats and acks must still pass
    assert trial.buffer.backlog() == 0
    redis_server.client().config_set("maxmemory", 0)
    trial.assert_nothing_lost()
    assert max(trial.site.counts().values()) == 1


def test_replies_lost_on_the_wire(start_trial, redis_server, mysql_url):
    relay = start_trial.enter(Relay(redis_server.port))
    trial = start_trial(f"redis://127.0.0.1:{relay.port}", mysql_url)
    for count, mark in enumerate([b"entries", b"_fleet"] * 2, 1):  # leases, then a claimed batch
        relay.lose_replies(1, containing=mark)
        trial.allow(80)
        wait_until(lambda count=count: relay.lost == count, 30, "a reply to be lost")
    trial.assert_nothing_lost()
    assert max(trial.site.counts().values()) == 1


def test_a_sentinel_failover_to_a_replica_that_is_behind(start_trial, tmp_path, mysql_url):
    group = start_trial.enter(SentinelGroup(tmp_path / "group"))
    trial = start_trial(group.url, mysql_url)
    master, replica = group.master.client(), group.replica.client()
    master.wait(1, 4000)
    replica.config_set("masterauth", "wrong")  # so that it cannot connect again
    master.client_kill_filter(_type="replica")
    trial.allow(150)
    wait_until(lambda: trial.buffer.stored() >= 280, 60, "rows that the replica never hears of")
    group.master.kill()
    assert int(replica.hget("walker:fleet:state", "done")) <= 150
    wait_until(lambda: said(trial.nodes, "joined run 1") == [2, 2], 60, "the failover")
    trial.fleet.client.connection_pool.disconnect()
    trial.assert_nothing_lost()


def test_a_deleted_filter_is_reported_and_a_flush_stops_the_nodes(start_trial, redis_url):
    trial = start_trial(redis_url)
    client = trial.fleet.client
    client.delete(next(client.scan_iter("walker:*:bloom:*")))
    wait_until(lambda: said(trial.nodes, "were deleted from Redis") == [1, 1], 30, "the report")
    assert trial.fleet.snapshot().filter["losses"] == 1
    client.flushdb()
    assert [node.wait(60) for node in trial.nodes] == [1, 1]
    assert all(said(trial.nodes, "has vanished from Redis"))
