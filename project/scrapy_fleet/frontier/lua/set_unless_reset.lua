-- SET, for what a node writes outside its log. It must not outlive a `fleet reset`.
-- KEYS     the key, and the spider's state, which a reset deletes first
-- ARGV     SET's value and options
-- Returns  SET's reply, or nil after a reset

if redis.call('EXISTS', KEYS[2]) == 0 then return nil end
return redis.call('SET', KEYS[1], unpack(ARGV))
