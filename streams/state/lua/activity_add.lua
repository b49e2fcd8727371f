-- Count suppliers' events, from a list of {supplier, event ids}. KEYS holds the ranking, then each supplier's
-- HyperLogLog of event ids, which is what makes a repeat change nothing.
for index, entry in ipairs(cmsgpack.unpack(ARGV[1])) do
  local log = KEYS[index + 1]
  for _, event in ipairs(entry[2]) do redis.call('PFADD', log, event) end
  redis.call('ZADD', KEYS[1], redis.call('PFCOUNT', log), entry[1])
end
