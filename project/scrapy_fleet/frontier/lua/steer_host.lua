-- Sets what the operator says of a host, over the settings.
-- In: host, set (a map of paused, concurrency, delay), unset (names), forgive.
--include state

local field = 'o:' .. call.host
local limits = cjson.decode(redis.call('HGET', K.limits, field) or '{}')
for name, value in pairs(call.set) do limits[name] = value end
for _, name in ipairs(call.unset) do limits[name] = nil end
if next(limits) then
  redis.call('HSET', K.limits, field, cjson.encode(limits))
else
  redis.call('HDEL', K.limits, field)
end
if state.format == 0 then return cmsgpack.pack({}) end

--include hosts health

local known = redis.call('HEXISTS', K.hosts, call.host) == 1
local host = hosts.get(call.host)
if call.forgive then
  health.forgive(host)
  host.rest_until = nil
end
if call.set.delay then host.next_turn = min(host.next_turn or 0, now + call.set.delay) end
host.served_at = now
hosts.save()
return cmsgpack.pack({known = known})
