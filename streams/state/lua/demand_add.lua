-- Add order lines to their items' series, each line once. A series is points of (day's start, units, time of the last
-- write), oldest first. See demand.py.
local SERIES, CALENDAR, VERSION = unpack(KEYS)
local POINT, SIZE, DAY = '<I4fI4', 12, 86400
local most, remembered = tonumber(ARGV[1]), tonumber(ARGV[2])
local stored, volumes, touched = {}, {}, {}

-- False if the day was last written to so long ago that this line could be a repeat whose fingerprint is gone.
local function add(field, at, quantity, sent)
  local series = stored[field] or redis.call('HGET', SERIES, field) or ''
  local start = #series - SIZE + 1
  while start > 0 and struct.unpack('<I4', series, start) > at do start = start - SIZE end
  local before = start + SIZE - 1
  if start > 0 then
    local day, units, written = struct.unpack(POINT, series, start)
    if day == at then
      if sent > written + remembered then return false end
      before, quantity, sent = start - 1, quantity + units, math.max(sent, written)
    end
  end
  series = string.sub(series, 1, before) .. struct.pack(POINT, at, quantity, sent) .. string.sub(series, start + SIZE)
  stored[field] = string.sub(series, -most * SIZE)
  return true
end

for _, line in ipairs(cmsgpack.unpack(ARGV[3])) do
  local set, fingerprint, day, quantity, volume, sent, anywhere, here = unpack(line)
  touched[KEYS[3 + set]] = true
  if redis.call('SADD', KEYS[3 + set], fingerprint) == 1 and add(anywhere, day * DAY, quantity, sent) then
    if here ~= anywhere then add(here, day * DAY, quantity, sent) end
    volumes[day] = (volumes[day] or 0) + volume
  end
end

for field, series in pairs(stored) do redis.call('HSET', SERIES, field, series) end
for set in pairs(touched) do redis.call('EXPIRE', set, 2 * remembered) end
for day, volume in pairs(volumes) do redis.call('HINCRBY', CALENDAR, day, string.format('%.0f', volume)) end
if next(volumes) then redis.call('SET', VERSION, ARGV[4]) end
advance()
