-- Replace buyers' histories, from a list of {buyer, SHA-1 of the value that was read, items new to it}, and then
-- their new values.
-- Returns the positions of those that another worker changed meanwhile, to be merged again.
local BUYERS, POPULAR = unpack(KEYS)
local changed = {}
for position, write in ipairs(cmsgpack.unpack(ARGV[1])) do
  local buyer, read, items = unpack(write)
  if redis.sha1hex(redis.call('HGET', BUYERS, buyer) or '') == read then
    redis.call('HSET', BUYERS, buyer, ARGV[position + 1])
    for _, item in ipairs(items) do redis.call('ZINCRBY', POPULAR, 1, item) end
  else
    changed[#changed + 1] = position - 1
  end
end
if #changed == 0 then advance() end
return changed
