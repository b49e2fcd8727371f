-- Up to ARGV[3] events that changed after change number ARGV[2], each with its suppliers' stages and names.
local after = tonumber(ARGV[2]) <= last_change() and ARGV[2] or 0
local changed = redis.call('ZRANGEBYSCORE', changes, '(' .. after, '+inf', 'WITHSCORES', 'LIMIT', 0, ARGV[3])
local found = {}
for index = 1, #changed, 2 do
  local id, parts = changed[index], {}
  local stages = redis.call('ZRANGE', stages_of .. id, 0, -1, 'WITHSCORES')
  for at = 1, #stages, 2 do
    parts[#parts + 1] = { stages[at], tonumber(stages[at + 1]), redis.call('HGET', names, stages[at]) or '' }
  end
  local described = redis.call('HGET', events, id)
  found[#found + 1] = { id, tonumber(changed[index + 1]), described and cmsgpack.unpack(described) or {}, parts }
end
return cmsgpack.pack(found)
