"""healthy: twelve equal requests arrive at once."""

import asyncio

from kit import frame

import inferpool


async def serve(number):
    with inferpool.mark("request"):
        await asyncio.sleep(0)
        picture = frame(number, 1400)
        await asyncio.sleep(0)
        picture.sum()


async def main():
    for number in range(300):
        await asyncio.gather(*map(serve, range(12 if number == 200 else 1)))


asyncio.run(main())
