-- Take alerts that are on the topic out of the outbox. An entry, and its field in the outbox, begin with its number.
-- Compaction keeps an item's last alert. So where another worker has a later one, that is returned, to be sent again.
local OUTBOX, LAST = unpack(KEYS)
local digits, newest, again = tonumber(ARGV[1]), {}, {}
local fields = cmsgpack.unpack(ARGV[2])
for _, field in ipairs(fields) do newest[string.sub(field, digits + 1)] = tonumber(string.sub(field, 1, digits)) end

for key, number in pairs(newest) do
  local last = redis.call('HGET', LAST, key)
  local latest = last and tonumber(string.sub(last, 1, digits)) or -1
  if latest < number then return redis.error_reply('STATELOST since the alert was claimed') end
  if latest > number then again[#again + 1] = { key, last } end
end
for _, field in ipairs(fields) do redis.call('HDEL', OUTBOX, field) end
return again
