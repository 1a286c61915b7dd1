-- Copies one slice of scrapy-redis's fingerprint set into the filter. Any node may call it.
-- Out: done, seen (how many so far).
--include state seen

if state.import_key ~= '' then
  local slice = redis.call('SSCAN', state.import_key, state.import_cursor, 'COUNT', 500)
  for _, fingerprint in ipairs(slice[2]) do
    -- fingerprints.py derives the same digest from a request.
    local hash = redis.sha1hex(fingerprint)
    local words = {}
    for i = 1, 4 do words[i] = tonumber(hash:sub(i * 8 - 7, i * 8), 16) end
    seen.add(struct.pack('>I4I4I4I4', unpack(words)))
  end
  seen.save()
  state.import_cursor = slice[1]
  if slice[1] == '0' then state.import_key = '' end
  save_state()
end
return cmsgpack.pack({done = state.import_key == '', seen = state.seen})
