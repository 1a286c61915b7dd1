-- Applies a node's ordered log. log.py says what each kind of record means.

local log = {}
do
  local MAX_DEFERRED = 100000
  local acks, apply = {}, {}

  -- Two facts about a URL share its filter, under digests derived from its own.
  local function as_redirecting(digest) return digest:reverse() end
  local function as_landed_on(digest) return digest:sub(9) .. digest:sub(1, 8) end

  local function enqueue(entry)
    queues.push(queues.host_of(entry), queues.stamp(entry))
  end

  local function with_id(entry, page_id) return entry:sub(1, 7) .. page_id .. entry:sub(20) end

  local function count_page(host, entry)
    if not host.good_url then health.note_origin(host, entry) end
    state.admitted, host.admitted = state.admitted + 1, host.admitted + 1
  end

  -- Without a digest, the request bypasses the filter.
  function apply.request(entry, digest)
    local capped = policy.max_pages > 0 and state.admitted >= policy.max_pages
      or policy.max_host_pages > 0 and queues.host_of(entry).admitted >= policy.max_host_pages
    if capped then
      state.over_cap = state.over_cap + 1
    elseif digest and not seen.add(digest) then
      state.repeats = state.repeats + 1
    else
      local host = queues.host_of(entry)
      count_page(host, entry)
      queues.push(host, queues.stamp(entry))
    end
  end

  -- What one start() yields again, as when it polls, is no replay.
  function apply.start_request(entry, once, once_here, repeat_id)
    if seen.add(once_here) then apply.request(entry, once) else apply.request(with_id(entry, repeat_id)) end
  end

  function apply.seed(entry, digest, once, repeat_id)
    local host, stale = queues.host_of(entry), state.stale_seeds
    if not seen.add(once) then entry = with_id(entry, repeat_id) end
    state.stale_seeds = stale -- that was no new URL
    if not seen.add(digest) then state.stale_seeds = state.stale_seeds + 1 end
    count_page(host, entry)
    health.note_seed(host)
    queues.push_seed(host, queues.stamp(entry))
  end

  function apply.converted(entry)
    local host = queues.host_of(entry)
    count_page(host, entry)
    queues.park(host, queues.stamp(entry))
  end

  -- A seen target may be a gate that many pages pass through, or part of a loop. That is only
  -- known once it has been fetched, so the redirect waits instead of being dropped.
  function apply.redirect(entry, digest, source, permanent)
    local new = seen.add(digest)
    if new then enqueue(entry) else redis.call('RPUSH', K.deferred, digest .. entry) end
    if not (new and permanent) then seen.add(as_redirecting(source)) end
  end

  function apply.dropped_redirect(source) seen.add(as_redirecting(source)) end

  function apply.landed(digest) seen.add(as_landed_on(digest)) end

  function apply.forced_redirect(entry, digest, source, permanent)
    if digest and not (seen.add(digest) and permanent) then seen.add(as_redirecting(source)) end
    local host = queues.host_of(entry)
    queues.park(host, queues.stamp(entry), true)
  end

  function apply.retry(entry, delay) redis.call('ZADD', K.delayed, now + delay, queues.stamp(entry)) end

  function apply.ack(serial, done)
    acks[#acks + 1] = serial
    if done then state.done = state.done + 1 end
  end

  function apply.release(serial)
    local held = redis.call('HGET', K.leases .. call.node, serial)
    if not held then return end
    leases.put_back(held)
    leases.finish(call.node, {serial})
  end

  function apply.started(start) redis.call('HSET', K.starts, start, 'done') end

  function apply.fail(id, cause, record, held)
    if redis.call('HSETNX', K.failed, id, record) == 0 then return end
    redis.call('HSET', K.failed_entries, id, held)
    redis.call('HINCRBY', K.failed_causes, cause, 1)
  end

  function apply.fact(name, value)
    if redis.call('HGET', K.facts, name) == value then return end
    state.fact_version = state.fact_version + 1
    redis.call('HSET', K.facts, name, value)
    redis.call('ZADD', K.fact_versions, state.fact_version, name)
  end

  function apply.memo(id, memo)
    local freed = redis.call('HSTRLEN', K.memos, id)
    if state.memo_bytes - freed + #memo > policy.max_memo_bytes then memo = '' end
    if memo == '' then redis.call('HDEL', K.memos, id) else redis.call('HSET', K.memos, id, memo) end
    state.memo_bytes = max(0, state.memo_bytes - freed + #memo)
  end

  function apply.robots(name, crawl_delay)
    local host = hosts.get(name)
    host.known, host.answered = true, true
    if crawl_delay > (host.crawl_delay or 0) then
      host.crawl_delay = crawl_delay
      host.next_turn = max(host.next_turn or 0, now + crawl_delay)
    end
  end

  -- Lua has no rollback, so the order matters: requests, then filter bits, then acks.
  function log.apply(records)
    for _, record in ipairs(records) do
      apply[record[1]](record[2], record[3], record[4], record[5])
    end
    queues.save()
    call_many('RPUSH', K.items, ARGV, 3)
    state.items = state.items + #ARGV - 2
    seen.save()
    leases.finish(call.node, acks)
  end

  function log.queue_due_retries()
    local due = redis.call('ZRANGEBYSCORE', K.delayed, '-inf', now, 'LIMIT', 0, 500)
    for _, entry in ipairs(due) do enqueue(entry) end
    queues.save()
    call_many('ZREM', K.delayed, due)
  end

  -- A start() that is still running has no page under way, and may never end.
  local function pages_left()
    local left = count_pending() + state.leased
    for _, progress in ipairs(redis.call('HVALS', K.starts)) do
      if progress == 'running' then left = left - 1 end
    end
    return left
  end

  -- Follows a deferred redirect if its target only leads elsewhere. If the target was parsed
  -- as a page, even after a detour that came back to it, the redirect is a repeat.
  function log.judge_deferred()
    local waiting = redis.call('LLEN', K.deferred)
    if waiting == 0 or (waiting < MAX_DEFERRED and pages_left() > 0) then return end
    for _, deferred in ipairs(redis.call('LPOP', K.deferred, 500)) do
      local digest = deferred:sub(1, 16)
      if seen.has(as_redirecting(digest)) and not seen.has(as_landed_on(digest)) then
        enqueue(deferred:sub(17))
      else
        state.repeats = state.repeats + 1
      end
    end
    queues.save()
  end
end
