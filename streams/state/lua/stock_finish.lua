-- Ends the transaction of stock_write.lua. If that refused, WRITING holds nothing but the refused records.
local TOKEN, ITEMS, WRITING = unpack(KEYS)
if redis.call('EXISTS', WRITING) == 0 then return end
if redis.call('GET', TOKEN) == ARGV[1] then redis.call('RENAME', WRITING, ITEMS) else redis.call('UNLINK', WRITING) end
