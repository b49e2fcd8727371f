-- Apply a batch of snapshots, and return the changes of status that are due: position, row, position, row, ...
local keys, rows = cmsgpack.unpack(ARGV[2]), ARGV[3]
local CHUNK = 2000 -- Lua's stack holds 8,000 values
local FIRING = string.char(HIGH)

local pending, flat = {}, redis.call('HGETALL', PENDING)
for i = 1, #flat, 2 do pending[flat[i]] = flat[i + 1] end

local due, offered = {}, {}
local function offer(position, key, claimed)
  offered[key] = true
  for start = 1, #claimed, width do
    due[#due + 1] = position - 1
    due[#due + 1] = sub(claimed, start, start + width - 1)
  end
end

local function change(position, key, at)
  local last, turn = redis.call('HGET', TURNED, key), 0
  if last and sub(last, 1, 8) == sub(rows, at + 1, at + 8) then turn = numbers('<I4', last, LEVEL + 1) + 1 end
  local mark = sub(rows, at + 1, at + LEVEL) .. struct.pack('<I4', turn)
  local row = mark .. sub(rows, at + MARK + 1, at + width)
  pending[key] = (pending[key] or '') .. row
  redis.call('HSET', TURNED, key, mark)
  redis.call('HSET', PENDING, key, pending[key])
  offer(position, key, row)
end

for first = 1, #keys, CHUNK do
  local last = math.min(#keys, first + CHUNK - 1)
  local seen, newest, writes, count = redis.call('HMGET', SEEN, unpack(keys, first, last)), {}, {}, 0
  for i = first, last do
    local key, at = keys[i], (i - 1) * width
    -- What was claimed before may never have been published, so it goes out first.
    if pending[key] and not offered[key] then offer(i, key, pending[key]) end
    local new, old = sub(rows, at + 1, at + LEVEL), newest[key] or seen[i - first + 1]
    if not old or later(new, old) then
      local level = byte(new, LEVEL)
      if not old or byte(old, LEVEL) ~= HIGH then
        if level == HIGH then change(i, key, at) end
      elseif level == LOW then
        change(i, key, at)
      else
        new = sub(new, 1, STAMP) .. FIRING
      end
      newest[key], writes[count + 1], writes[count + 2], count = new, key, new, count + 2
    end
  end
  if count > 0 then redis.call('HSET', SEEN, unpack(writes)) end
end

if #due == 0 then advance() end
return due
