-- Put before every script that touches a job's state. KEYS[1] holds, for each partition, the offset up to
-- which the state holds its messages. ARGV[1] packs the offsets that the caller has reached, and those of its batch.
-- During a restore it also names a field that counts the scripts.
local reached, ends, counter = unpack(cmsgpack.unpack(ARGV[1]))
for place, offset in pairs(reached) do
  if tonumber(redis.call('HGET', KEYS[1], place) or -1) < offset then
    return redis.error_reply('STATELOST ' .. place)
  end
end
if counter then redis.call('HINCRBY', KEYS[1], counter, 1) end

local function advance()
  for place, offset in pairs(ends) do
    if tonumber(redis.call('HGET', KEYS[1], place) or -1) < offset then
      redis.call('HSET', KEYS[1], place, string.format('%.0f', offset))
    end
  end
end

local KEYS, ARGV = { unpack(KEYS, 2) }, { unpack(ARGV, 2) }
