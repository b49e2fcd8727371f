-- Record alerts that are on the topic, as a list of {key, mark, JSON}. Doing it again, or late, changes nothing.
-- Returns, in the same form, those that must go out once more to be their item's last on the topic.
local alerts, restoring = cmsgpack.unpack(ARGV[2]), ARGV[3] == '1'

for _, alert in ipairs(restoring and {} or alerts) do
  local turned = redis.call('HGET', TURNED, alert[1])
  if not turned or later(alert[2], turned) then return redis.error_reply('STATELOST since the claim') end
end

local behind = {}
for _, alert in ipairs(alerts) do
  local key, mark, json = unpack(alert)
  local turned, seen = redis.call('HGET', TURNED, key), redis.call('HGET', SEEN, key)
  behind[key] = turned and later(turned, mark)
  if not behind[key] then
    local firing = byte(mark, LEVEL) == HIGH
    redis.call('HSET', TURNED, key, mark)
    redis.call('HSET', SEEN, key, sub(seen and later(seen, mark) and seen or mark, 1, STAMP) .. sub(mark, LEVEL, LEVEL))
    redis.call('HSET', firing and OPEN or CLOSED, key, json)
    redis.call('HDEL', firing and CLOSED or OPEN, key)
  end

  local pending = redis.call('HGET', PENDING, key)
  if pending then
    local start = 1
    while start < #pending and not later(sub(pending, start, start + STAMP), mark) do start = start + width end
    if start < #pending then redis.call('HSET', PENDING, key, sub(pending, start)) else redis.call('HDEL', PENDING, key) end
  end
end

local again = {}
for key, overtaken in pairs(restoring and {} or behind) do
  if overtaken then redis.call('SADD', OVERTAKEN, key) end
  -- While a newer change is pending, this is left to whoever records that one.
  if redis.call('SISMEMBER', OVERTAKEN, key) == 1 and redis.call('HEXISTS', PENDING, key) == 0 then
    redis.call('SREM', OVERTAKEN, key)
    local json = redis.call('HGET', OPEN, key) or redis.call('HGET', CLOSED, key)
    if json then again[#again + 1] = { key, redis.call('HGET', TURNED, key), json } end
  end
end
advance()
return again
