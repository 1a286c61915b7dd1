-- Queues failed requests and seeds again, past the filter.
-- In: ids. Out: retried.
--include state hosts health queues leases

local retried, queued = 0, {}
for _, id in ipairs(call.ids) do
  local record, held = redis.call('HGET', K.failed, id), redis.call('HGET', K.failed_entries, id)
  if record and held then
    if held:sub(1, 1) ~= 'C' then
      leases.put_back(held)
    elseif not queued[held] then -- several failures can point at one page
      queued[held] = true
      local host = queues.host_of(held)
      if host.dead then
        health.forgive(host)
        host.rest_until, host.ready_at = nil, nil
      end
      queues.push(host, queues.stamp(leases.with_deliveries(held, 0)))
    end
    local cause = cjson.decode(record).cause
    if redis.call('HINCRBY', K.failed_causes, cause, -1) <= 0 then
      redis.call('HDEL', K.failed_causes, cause)
    end
    redis.call('HDEL', K.failed, id)
    redis.call('HDEL', K.failed_entries, id)
    retried, state.dry_since = retried + 1, 0
  end
end
queues.save()
hosts.save()
save_state()
return cmsgpack.pack({retried = retried})
