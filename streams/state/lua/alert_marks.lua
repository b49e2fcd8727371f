-- Put before both alert scripts. See alert_state.py for the layout of a stamp, a mark and a row.
local SEEN, TURNED, PENDING, CLOSED, OVERTAKEN, OPEN = unpack(KEYS)
local STAMP, LEVEL, MARK = 24, 25, 29
local LOW, HIGH = 0, 2
local sub, byte, numbers = string.sub, string.byte, struct.unpack
local width = tonumber(ARGV[1])

local function later(one, other)
  local mine, theirs = numbers('<d', one), numbers('<d', other)
  if mine ~= theirs then return mine > theirs end
  local sent, offset = numbers('<dd', one, 9)
  local other_sent, other_offset = numbers('<dd', other, 9)
  if sent ~= other_sent then return sent > other_sent end
  return offset > other_offset
end
