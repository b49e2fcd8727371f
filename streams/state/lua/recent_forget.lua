-- Remove a supplier or a purchaser's events. ARGV[2] says which, and ARGV[3] is the id.
local is_supplier, who = ARGV[2] == 'supplier', ARGV[3]
if is_supplier then redis.call('HDEL', names, who) end
for _, id in ipairs(redis.call('ZRANGE', times, 0, -1)) do
  if is_supplier then
    if redis.call('ZREM', stages_of .. id, who) > 0 then note_change(id) end
  else
    local described = redis.call('HGET', events, id)
    if described and cmsgpack.unpack(described)[4] == who then
      redis.call('HDEL', events, id)
      if redis.call('DEL', stages_of .. id) > 0 then note_change(id) end
    end
  end
end
