-- Write what follows from some items' new records, unless one was changed since it was read. Returns 1 if it wrote.
-- It then renames the hash of records to WRITING, for the rest of its transaction. See StockWriter in stock.py.
-- Each argument from the third is a packed list, and then the bytes that it gives the lengths of.
local TOKEN, ITEMS, WRITING, PLACES, OPEN, OUTBOX, LAST = unpack(KEYS)
local CHUNK = 2000 -- Lua's stack holds 8,000 values

local function entries(at)
  local fields, lengths = unpack(cmsgpack.unpack(ARGV[at]))
  local content, values, start = ARGV[at + 1], {}, 1
  for i, length in ipairs(lengths) do
    values[i], start = string.sub(content, start, start + length - 1), start + length
  end
  return fields, values
end

local function read(key, fields)
  local values = {}
  for first = 1, #fields, CHUNK do
    local found = redis.call('HMGET', key, unpack(fields, first, math.min(#fields, first + CHUNK - 1)))
    for i, value in ipairs(found) do values[first + i - 1] = value or '' end
  end
  return values
end

local function write(key, fields, values)
  local pairs, count = {}, 0
  for i, field in ipairs(fields) do
    if values[i] == '' then
      redis.call('HDEL', key, field)
    else
      pairs[count + 1], pairs[count + 2], count = field, values[i], count + 2
    end
    if count >= CHUNK or (i == #fields and count > 0) then
      redis.call('HSET', key, unpack(pairs, 1, count))
      count = 0
    end
  end
end

-- Each write leaves a new token. If the one that was read is still there, nothing needs comparing.
if (redis.call('GET', TOKEN) or '') ~= ARGV[1] then
  if not ARGV[11] then return 0 end
  local fields, lengths = unpack(cmsgpack.unpack(ARGV[11]))
  local start = 1
  for i, stored in ipairs(read(ITEMS, fields)) do -- `find` compares in place, where `sub` would copy and hash
    if #stored ~= lengths[i] or string.find(ARGV[12], stored, start, true) ~= start then return 0 end
    start = start + #stored
  end
end

if redis.call('EXISTS', ITEMS) == 1 then redis.call('RENAME', ITEMS, WRITING) end
redis.call('SET', TOKEN, ARGV[2])
local skus, places = entries(3)
for i, stored in ipairs(read(PLACES, skus)) do places[i] = stored .. places[i] end
write(PLACES, skus, places)
write(OPEN, entries(5))
write(OUTBOX, entries(7))
write(LAST, entries(9))
advance()
return 1
