-- What a node's downloads say about a host: its back-off, which is also its circuit breaker,
-- and its adaptive limit.

local health = {}
do
  local STREAK_TO_OPEN = 8
  local FIRST_REST, LONGEST_REST, DEAD_REST = 1000, 30000, 60000
  local GIVE_UP_UNANSWERED = 30000 -- for a host that has never answered at all

  function health.forgive(host)
    host.streak, host.trips, host.down_since, host.dead, host.trouble = nil, nil, nil, nil, nil
  end

  local function rest(host, duration, trouble)
    host.down_since, host.trouble = host.down_since or now, trouble
    local patience = host.answered and policy.give_up or min(policy.give_up, GIVE_UP_UNANSWERED)
    if not hosts.is_resting(host) and now - host.down_since >= patience then
      host.dead, duration = true, max(duration, DEAD_REST)
    end
    host.rest_until = max(host.rest_until or 0, now + duration)
  end

  -- Climbs while latency and errors stay near their best, and steps back when they rise.
  local function adapt(host, report)
    local limit = host.adaptive or 1
    host.good = (host.good or 0) + report.good
    host.bad = (host.bad or 0) + report.bad
    host.waited = (host.waited or 0) + report.latency
    host.peak = max(host.peak or 0, host.open)
    local samples = host.good + host.bad
    if samples < max(8, 2 * limit) then return end
    local latency, errors = host.waited / max(host.good, 1), host.bad / samples
    local usual_errors = host.usual_errors or errors
    if host.good > 0 then
      -- The best latency creeps up, so that a host which has become slower for good is relearnt.
      host.best = limit < 2 and latency or min(latency, (host.best or latency) * 1.002)
    end
    if host.good == 0 or latency > host.best * 1.25 + 3 or errors > 1.5 * usual_errors + 0.03 then
      limit, host.knee_found = limit - max(1, limit * 0.1), true
    elseif host.peak >= math.floor(limit) then
      limit = limit + (host.knee_found and 0.5 or max(1, limit * 0.5))
    end
    -- Errors that persist at the lowest limit are the host's own, not caused by our load.
    local weight = (limit < 2 or errors < usual_errors) and 0.2 or 0.01
    host.usual_errors = usual_errors + (errors - usual_errors) * weight
    host.adaptive = max(1, min(limit, host.limits.concurrency))
    host.good, host.bad, host.waited, host.peak = nil, nil, nil, nil
  end

  -- report: good, bad and latency (totals), streak (weight of the failures since the last
  -- success), answered, pause (a Retry-After), trip (open at once), trouble, good_url.
  function health.report(host, report)
    if report.answered then host.answered = true end
    if report.good_url then host.good_url = report.good_url end
    if policy.adaptive then adapt(host, report) end
    -- During a rest, news comes from downloads that began before it, and proves nothing.
    local resting = hosts.is_resting(host)
    if report.good > 0 and not resting then
      health.forgive(host)
      host.known = true
    end
    if report.pause then
      rest(host, report.pause, report.trouble)
    elseif not resting and (report.streak > 0 or report.trip) then
      host.streak = (host.streak or 0) + report.streak
      if report.trip or host.down_since or host.streak >= STREAK_TO_OPEN or not host.answered then
        host.trips = (host.trips or 0) + 1
        rest(host, min(FIRST_REST * 2 ^ (host.trips - 1), LONGEST_REST), report.trouble)
      end
    end
  end
end
