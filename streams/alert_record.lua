-- Record alerts that are on the topic, as a list of {key, mark, JSON}. Doing it again, or late, changes nothing.
local alerts, restoring = cmsgpack.unpack(ARGV[2]), ARGV[3] == '1'

for _, alert in ipairs(restoring and {} or alerts) do
  local turned = redis.call('HGET', TURNED, alert[1])
  if not turned or later(alert[2], turned) then return redis.error_reply('STATELOST since the claim') end
end

for _, alert in ipairs(alerts) do
  local key, mark, json = unpack(alert)
  local turned, seen = redis.call('HGET', TURNED, key), redis.call('HGET', SEEN, key)
  if not turned or not later(turned, mark) then
    redis.call('HSET', TURNED, key, mark)
    redis.call('HSET', SEEN, key, sub(seen and later(seen, mark) and seen or mark, 1, STAMP) .. sub(mark, LEVEL, LEVEL))
    if byte(mark, LEVEL) == HIGH then redis.call('HSET', OPEN, key, json) else redis.call('HDEL', OPEN, key) end
  end

  local pending = redis.call('HGET', PENDING, key)
  if pending then
    local start = 1
    while start < #pending and not later(sub(pending, start, start + STAMP), mark) do start = start + width end
    if start < #pending then redis.call('HSET', PENDING, key, sub(pending, start)) else redis.call('HDEL', PENDING, key) end
  end
end
advance()
