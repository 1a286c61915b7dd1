-- Shares hosts among nodes. A node gets slots, which cap its open downloads of a host, and a
-- short run of requests to feed through them. A paced host also gives one turn a download.

local grants = {}
do
  local ROTATION_BATCH = 4 -- requests a visit, when more hosts are ready than the node can hold
  local DEAD_BATCH, MAX_LEASES_A_CALL, CLAIM_TIME = 100, 1500, 500
  local given, reported = {}, {}
  local allowance, lanes, room, fair, peers, crowded, has_memos

  -- This node's part of the host's limit.
  local function slots_for(host, lane)
    local limit = hosts.limit(host)
    -- Leave a slot for a node that needs one in the middle of a page, such as for a file.
    if host.claimant and (host.claim_until < now or host.claimant == call.node) then
      host.claimant, host.claim_until = nil, nil
    end
    local free = limit - (host.open - lane.held) - (host.claimant and 1 or 0)
    local slots = max(0, min(free, math.ceil(limit / peers), max(fair, lane.held + room)))
    if slots == 0 and lane.urgent > 0 and not host.claimant then
      host.claimant, host.claim_until = call.node, now + CLAIM_TIME
    end
    return slots
  end

  local function next_turn(host) return max(now, host.next_turn or 0, state.next_turn) end

  local function count_turns(host, delay, most)
    local ahead = now + hosts.LOOKAHEAD - next_turn(host)
    if ahead < 0 then return 0 end
    return max(0, min(most, math.floor(ahead / max(delay, policy.spacing)) + 1))
  end

  -- Turns lie on a fixed grid and jitter only shifts each within its cell, so no window of
  -- time can collect more than its share. A cell that has begun can still be used, so a host
  -- that was busy or idle does not wait out a whole jitter on top.
  local function give_turns(host, delay, jitter, count)
    local turns, cell = {}, min(jitter, 1) * delay
    for i = 1, count do
      local earliest = next_turn(host)
      local at = max(host.next_turn or 0, earliest - cell)
      host.next_turn = at + delay
      if policy.spacing > 0 then state.next_turn = max(now, state.next_turn) + policy.spacing end
      turns[i] = max(earliest, at + math.random() * cell) - now
    end
    return turns
  end

  local function lease(host, count, grant)
    grant.entries = queues.take(host, min(count, allowance))
    allowance = allowance - #grant.entries
    if has_memos then grant.memos = {} end
    for i, entry in ipairs(grant.entries) do
      leases.grant_request(entry)
      if has_memos then grant.memos[i] = redis.call('HGET', K.memos, entry:sub(8, 13)) or '' end
    end
    return #grant.entries
  end

  -- lane: held (slots), open, waiting (requests at hand), turns (unused), ahead (how many
  -- requests it wants beyond its slots), urgent (waiters that are not leases).
  local function serve(host, lane, refill)
    local grant = {host = host.name, slots = 0}
    if hosts.is_dead(host) and not host.limits.paused then
      grant.dead = host.trouble or ''
      lease(host, refill and DEAD_BATCH or 0, grant)
      return grant
    end
    local slots, probing = slots_for(host, lane), hosts.is_probing(host)
    local delay, jitter = hosts.pace(host)
    local at_hand = lane.open + lane.waiting
    if slots == 0 then return grant end
    if delay > 0 or policy.spacing > 0 then
      local turns = count_turns(host, delay, slots - lane.open - lane.turns)
      local lacking = lane.waiting - lane.turns
      lacking = lacking + lease(host, refill and turns - lacking or 0, grant)
      grant.turns = give_turns(host, delay, jitter, min(turns, lacking))
      grant.gap = delay * max(0, 1 - jitter)
      grant.slots = min(slots, lane.open + lane.turns + #grant.turns)
    else
      local wanted = slots + (probing and 0 or lane.ahead) - at_hand
      grant.slots = min(slots, at_hand + lease(host, refill and wanted or 0, grant))
    end
    if host.down_since then grant.probe, grant.good_url = true, health.url_to_probe(host) end
    if grant.slots > lane.held then leases.hold_slots(call.node, host, lane.held, grant.slots) end
    room = room - (grant.slots - lane.held)
    return grant
  end

  local function held_slots(name) return tonumber(redis.call('HGET', K.slots .. call.node, name)) or 0 end

  function grants.take_reports()
    for _, lane in ipairs(call.lanes) do
      local host = hosts.get(lane.host)
      if lane.report then health.report(host, lane.report) end
      leases.hold_slots(call.node, host, held_slots(lane.host), lane.held)
      reported[lane.host] = true
    end
  end

  local function serve_ready_hosts()
    local scan = min(call.capacity - lanes, 200) + 16
    for _, name in ipairs(redis.call('ZRANGEBYSCORE', K.ready, '-inf', now, 'LIMIT', 0, scan)) do
      local held = not reported[name] and held_slots(name)
      if allowance <= 0 or state.next_turn > now + hosts.LOOKAHEAD then return end
      if held == 0 and lanes >= call.capacity then return end
      local host = hosts.get(name)
      host.served_at = now
      if held then
        local ahead = held == 0 and crowded and call.capacity > 1 and ROTATION_BATCH - 1 or 0
        local lane = {held = held, open = held, waiting = 0, turns = 0, ahead = ahead, urgent = 0}
        local grant = serve(host, lane, true)
        if grant.entries and #grant.entries > 0 then
          given[#given + 1] = grant
          if held == 0 then lanes = lanes + 1 end
        end
      end
    end
  end

  -- With `taking` false the node gets no new requests, only slots for pages under way.
  function grants.make(taking)
    math.randomseed(clock[2] + 0)
    allowance = taking and MAX_LEASES_A_CALL or 0
    lanes, room = call.busy_lanes, call.capacity - call.slots
    has_memos = call.revisits and redis.call('EXISTS', K.memos) == 1
    peers = max(1, redis.call('ZCOUNT', K.nodes, now - 1500, '+inf'))
    grants.sorting = taking and queues.feed_hungry_hosts() or nil
    hosts.save()
    -- The hosts that compete for this node: those it holds, and the other ready ones.
    local rivals = call.all_lanes + redis.call('ZCOUNT', K.ready, '-inf', now)
    for _, lane in ipairs(call.lanes) do
      if (hosts.get(lane.host).ready_at or math.huge) <= now then rivals = rivals - 1 end
    end
    crowded, fair = rivals > call.capacity, max(1, math.floor(call.capacity / max(1, rivals)))
    for _, lane in ipairs(call.lanes) do
      local host, idle = hosts.get(lane.host), lane.open + lane.waiting == 0
      -- In a crowd, a host that has had its batch goes to the back of the line.
      local grant = serve(host, lane, not crowded)
      if idle then host.served_at = now end
      if idle and grant.slots > 0 then lanes = lanes + 1 end
      given[#given + 1] = grant
      if idle and crowded then reported[lane.host] = nil end
    end
    if taking then
      -- A refill may have parked other hosts' requests.
      hosts.save()
      serve_ready_hosts()
    end
    return given
  end
end
