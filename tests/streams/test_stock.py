"""Item records are written whole or not at all, whoever else writes meanwhile."""

import asyncio
from types import SimpleNamespace

import pytest

from purveyor.schemas.topics import SNAPSHOTS
from purveyor.streams.kafka.batch import Batch
from purveyor.streams.state.offsets import StateLost, StateOffsets
from purveyor.streams.state.redis import connect_redis, redis_key
from purveyor.streams.state.stock import Stock, StockWriter


def test_a_write_is_refused_only_if_one_of_its_own_records_has_changed_or_state_is_lost(settings):
    async def scenario(redis):
        stock, offsets = Stock(settings, redis), StateOffsets(redis, redis_key(settings, "offsets"), {SNAPSHOTS.name})
        one, other = StockWriter(settings, stock, offsets), StockWriter(settings, stock, offsets)

        async def stored():
            assert not await redis.exists(redis_key(settings, "stock", "writing"))
            return (await stock.read([":a", ":b", ":c"])).packed, await redis.hkeys(stock.open)

        with pytest.raises(StateLost):
            behind = Batch(SNAPSHOTS, [SimpleNamespace(offset=5)], [0], done={(SNAPSHOTS.name, 0): 5})
            await one.write(behind, await stock.read([":a"]), [b"lost"], {":a": b"{}"}, [])
        assert await stored() == ([None] * 3, [])

        mine = await stock.read([":a", ":b"])
        assert await other.write(None, await stock.read([":c"]), [b"c1"], {}, [])
        assert await one.write(None, mine, [b"a\0", b"b1"], {}, [])
        assert await stored() == ([b"a\0", b"b1", b"c1"], [])

        for rival in b"b2", b"b", b"b22":
            mine = await stock.read([":a", ":b"])
            assert await other.write(None, await stock.read([":b"]), [rival], {}, [])
            assert not await one.write(None, mine, [b"a3", b"b3"], {":a": b"{}"}, [])
            assert await stored() == ([b"a\0", rival, b"c1"], [])

        mine = await stock.read([":a", ":b"])
        assert await other.write(None, await stock.read([":c"]), [b"c1"], {}, [])  # which has no record to write
        assert await one.write(None, mine, [b"a4", b"b4"], {":a": b"{}"}, [])
        assert await stored() == ([b"a4", b"b4", b"c1"], [b":a"])

    async def connected():
        async with connect_redis(settings) as redis:
            await scenario(redis)

    asyncio.run(connected())
