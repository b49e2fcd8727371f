-- Put before the scripts on recent events. ARGV[1] begins the key of each event's sorted set of suppliers by stage.
local events, times, changes, names = unpack(KEYS)
local stages_of = ARGV[1]

local function last_change()
  return tonumber(redis.call('ZRANGE', changes, -1, -1, 'WITHSCORES')[2] or 0)
end

-- Changes are numbered by the clock, so that the numbers go on rising after Redis has lost its last writes.
local function note_change(id)
  local now = redis.call('TIME')
  redis.call('ZADD', changes, string.format('%.0f', math.max(last_change() + 1, now[1] * 1e6 + now[2])), id)
end

