-- Apply a batch of snapshots, and return the changes of status that are due: position, row, position, row, ...
local keys, rows = cmsgpack.unpack(ARGV[2]), ARGV[3]
local CHUNK = 2000 -- Lua's stack holds 8,000 values

local pending, flat = {}, redis.call('HGETALL', PENDING)
for i = 1, #flat, 2 do pending[flat[i]] = flat[i + 1] end

local due, offered, marks = {}, {}, {}
for first = 1, #keys, CHUNK do
  local last = math.min(#keys, first + CHUNK - 1)
  local seen = redis.call('HMGET', SEEN, unpack(keys, first, last))
  local turned = redis.call('HMGET', TURNED, unpack(keys, first, last))
  local newest, writes, count = {}, {}, 0
  for i = first, last do
    local key, at = keys[i], (i - 1) * width
    local earlier = pending[key]
    if earlier and not offered[key] then -- claimed before and perhaps never published, so it goes out first
      offered[key] = true
      for start = 1, #earlier, width do
        due[#due + 1] = i - 1
        due[#due + 1] = sub(earlier, start, start + width - 1)
      end
    end
    local stamp, old = sub(rows, at + 1, at + STAMP), newest[key] or seen[i - first + 1]
    if not old or later(stamp, old) then
      newest[key], writes[count + 1], writes[count + 2], count = stamp, key, stamp, count + 2
      local mark = marks[key] or turned[i - first + 1]
      if byte(rows, at + LEVEL) == (mark and byte(mark, LEVEL) == HIGH and LOW or HIGH) then
        local turn = mark and sub(mark, 1, 8) == sub(stamp, 1, 8) and numbers('<I4', mark, LEVEL + 1) + 1 or 0
        marks[key] = sub(rows, at + 1, at + LEVEL) .. struct.pack('<I4', turn)
        local row = marks[key] .. sub(rows, at + MARK + 1, at + width)
        pending[key], offered[key] = (earlier or '') .. row, true
        due[#due + 1] = i - 1
        due[#due + 1] = row
      end
    end
  end
  if count > 0 then redis.call('HSET', SEEN, unpack(writes)) end
end

for key, mark in pairs(marks) do
  redis.call('HSET', TURNED, key, mark)
  redis.call('HSET', PENDING, key, pending[key])
end
if #due == 0 then advance() end
return due
