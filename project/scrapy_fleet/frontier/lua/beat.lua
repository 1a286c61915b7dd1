-- Keeps an incarnation alive while its event loop is busy in one long callback.
-- In: node, name.
--include state

redis.call('ZADD', K.nodes, 'XX', now, call.node)
redis.call('ZADD', K.roster, 'XX', now, call.name)
return cmsgpack.pack({})
