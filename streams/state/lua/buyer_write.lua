-- Replace buyers' histories, from a list of {buyer, SHA-1 of the value that was read, changes in items' numbers
-- of buyers}, and then their new values.
-- Returns the positions of those that another worker changed meanwhile, to be merged again.
local BUYERS, POPULAR = unpack(KEYS)
local changed = {}
for position, write in ipairs(cmsgpack.unpack(ARGV[1])) do
  local buyer, read, counts = unpack(write)
  if redis.sha1hex(redis.call('HGET', BUYERS, buyer) or '') == read then
    redis.call('HSET', BUYERS, buyer, ARGV[position + 1])
    for item, count in pairs(counts) do
      if tonumber(redis.call('ZINCRBY', POPULAR, count, item)) <= 0 then redis.call('ZREM', POPULAR, item) end
    end
  else
    changed[#changed + 1] = position - 1
  end
end
if #changed == 0 then advance() end
return changed
