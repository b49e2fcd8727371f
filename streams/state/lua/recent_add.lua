-- Merge news of events. Repeats and the order do not matter: the latest message describes an event, the earliest dates
-- it, and each supplier keeps its furthest stage. Then drop the events of which nothing was heard for longest.
local most_events, most_suppliers = tonumber(ARGV[2]), tonumber(ARGV[3])
for _, news in ipairs(cmsgpack.unpack(ARGV[4])) do
  local id, heard, described, stages, named = unpack(news)
  local changed = 0
  if #described > 0 then
    local before = redis.call('HGET', events, id)
    if before then
      local held = cmsgpack.unpack(before)
      local day = math.min(held[3], described[3])
      if held[1] > described[1] or (held[1] == described[1] and held[2] > described[2]) then described = held end
      described[3] = day
    end
    local after = cmsgpack.pack(described)
    if after ~= before then
      redis.call('HSET', events, id, after)
      changed = redis.call('EXISTS', stages_of .. id)
    end
  end
  for supplier, stage in pairs(stages) do
    changed = changed + redis.call('ZADD', stages_of .. id, 'GT', 'CH', stage, supplier)
  end
  for supplier, name in pairs(named) do
    if name > (redis.call('HGET', names, supplier) or '') then
      redis.call('HSET', names, supplier, name)
      changed = changed + redis.call('EXISTS', stages_of .. id)
    end
  end
  redis.call('ZADD', times, 'GT', heard, id)
  if changed > 0 then
    redis.call('ZREMRANGEBYRANK', stages_of .. id, 0, -1 - most_suppliers)
    note_change(id)
  end
end

for _, id in ipairs(redis.call('ZRANGE', times, 0, -1 - most_events)) do
  redis.call('HDEL', events, id)
  redis.call('DEL', stages_of .. id)
  redis.call('ZREM', times, id)
  redis.call('ZREM', changes, id)
end
