-- What a node's downloads say about a host: its back-off, which is also its circuit breaker,
-- and its adaptive limit.

local health = {}
do
  local STREAK_TO_OPEN, LONGEST_STREAK = 8, 128
  local FIRST_REST, LONGEST_REST, DEAD_REST = 1000, 30000, 60000
  local MEMORY = 60000 -- how long after its last rest a host's trouble still tells something
  local RESTS_BEFORE_GOOD_URL = 3
  local OTHER_ORIGIN_WEIGHT = 0.01
  local RELEARN_AT = 60 -- windows of samples, each about two latencies long

  function health.forgive(host)
    host.streak, host.trips, host.rests = nil, nil, nil
    host.down_since, host.dead, host.trouble = nil, nil, nil
  end

  local function is_long_ago(host) return now - (host.rest_until or 0) > MEMORY end

  local function origin_of(text)
    local scheme, authority = text:match('(https?://)([%w%.%-_:@%[%]%%]*)')
    return scheme and scheme .. authority:match('[^@]*$')
  end

  -- Until a page has worked, only the queued requests tell that a host has several origins.
  function health.note_origin(host, entry)
    if host.origin == true then return end
    local origin = origin_of(entry)
    host.origin = host.origin and host.origin ~= origin or origin
  end

  -- One closed port says little about the host's other ports.
  local function has_other_origin(host, url)
    if host.good_url then return origin_of(host.good_url) ~= origin_of(url) end
    return host.origin == true
  end

  -- Whoever pushes a seed for a host that was left as hopeless expects a fresh try.
  function health.note_seed(host)
    if host.down_since and host.front + host.parked == 0 and (host.dead or is_long_ago(host)) then
      health.forgive(host)
      host.rest_until = host.asked_until
    end
  end

  local function first_good_probe(host)
    return host.tolerance and host.trips and 1 or RESTS_BEFORE_GOOD_URL
  end

  -- A run of bad pages looks like a bad host, until a page that worked works again. That page
  -- may itself have broken since, so it is only every other probe.
  function health.url_to_probe(host)
    local rests = host.rests or 0
    return rests >= first_good_probe(host) and rests % 2 == 1 and host.good_url or nil
  end

  local function rest(host, duration, trouble)
    host.down_since, host.trouble = host.down_since or now, trouble
    if not hosts.is_resting(host) then
      host.rests = (host.rests or 0) + 1
      if now - host.down_since >= (host.answered and policy.give_up or policy.give_up_unanswered) then
        host.dead, duration = true, max(duration, DEAD_REST)
      end
    end
    host.rest_until = max(host.rest_until or 0, now + duration)
  end

  local function recover(host)
    -- The pages were at fault, not the host: it takes a longer run of them to stop it again.
    if host.trips and host.rests == first_good_probe(host) and host.good_url then
      host.tolerance = min(4 * (host.tolerance or STREAK_TO_OPEN), LONGEST_STREAK)
    end
    health.forgive(host)
    host.known = true
  end

  local function note_failures(host, report)
    local local_fault = report.closed_url and has_other_origin(host, report.closed_url)
    if host.down_since or is_long_ago(host) then host.tolerance = nil end
    host.streak = (host.streak or 0) + report.streak * (local_fault and OTHER_ORIGIN_WEIGHT or 1)
    local at_once = (report.trip or not host.answered) and not local_fault
    if at_once or host.down_since or host.streak >= (host.tolerance or STREAK_TO_OPEN) then
      host.trips = (host.trips or 0) + 1
      rest(host, min(FIRST_REST * 2 ^ (host.trips - 1), LONGEST_REST), report.trouble)
    end
  end

  -- Now and then the limit is halved for two windows, and the second gives the best latency
  -- anew. The old one may have been luck, or the host may have changed.
  local function relearn(host, limit)
    if host.windows == RELEARN_AT then
      host.resume_at = limit
      return limit / 2
    elseif host.windows == RELEARN_AT + 2 then
      limit, host.resume_at, host.windows = host.resume_at, nil, 0
    end
    return limit
  end

  -- Climbs while latency and errors stay near their best, and steps back when they rise by
  -- more than chance explains.
  local function adapt(host, report)
    local limit = host.adaptive or 1
    host.good = (host.good or 0) + report.good
    host.bad = (host.bad or 0) + report.bad
    host.waited = (host.waited or 0) + report.latency
    host.squares = (host.squares or 0) + report.squares
    host.peak = max(host.peak or 0, host.open)
    local samples, good = host.good + host.bad, max(host.good, 1)
    if samples < max(8, 2 * limit) then return end
    local latency, errors = host.waited / good, host.bad / samples
    local usual_errors = host.usual_errors or errors
    local variance = max(0, host.squares / good - latency ^ 2)
    -- Overload spreads latency too, so the host's own spread is mostly learnt at low load.
    local spread = variance / max(latency ^ 2, 1)
    local known = host.spread or spread
    host.spread = known + (spread - known) * (limit < 4 and 0.2 or 0.05)
    local chance = math.sqrt(host.spread / good)
    host.windows = (host.windows or 0) + 1
    if host.good > 0 then
      local at_most = latency * (1 + 2 * chance)
      local afresh = limit < 2 or host.windows == RELEARN_AT + 2
      host.best = afresh and at_most or min(at_most, host.best or at_most)
    end
    local error_chance = math.sqrt(usual_errors * (1 - usual_errors) / samples)
    if host.windows >= RELEARN_AT then
      limit = relearn(host, limit)
    elseif host.good == 0 or latency > host.best * (1.25 + chance) + 3
      or errors > 1.5 * usual_errors + 0.03 + error_chance then
      limit, host.knee_found = limit - max(1, limit * 0.1), true
    elseif host.peak >= math.floor(limit) then
      limit = limit + (host.knee_found and 0.5 or max(1, limit * 0.5))
    end
    -- Errors that persist at the lowest limit are the host's own, not caused by our load.
    local weight = limit < 2 and 0.2 or errors < usual_errors and 0.03 or 0.01
    host.usual_errors = usual_errors + (errors - usual_errors) * weight
    host.adaptive = max(1, min(limit, host.limits.concurrency))
    host.good, host.bad, host.waited, host.squares, host.peak = nil, nil, nil, nil, nil
  end

  -- report.py describes the report.
  function health.report(host, report)
    if report.answered then host.answered = true end
    if policy.adaptive then adapt(host, report) end
    -- During a rest, news comes from downloads that began before it, and proves nothing.
    local resting = hosts.is_resting(host)
    if report.good > 0 and not resting then recover(host) end
    if report.good_url then host.good_url, host.origin = report.good_url, nil end
    if report.pause then
      host.asked_until = max(host.asked_until or 0, now + report.pause)
      rest(host, report.pause, report.trouble)
    elseif not resting and (report.streak > 0 or report.trip) then
      note_failures(host, report)
    end
  end
end
