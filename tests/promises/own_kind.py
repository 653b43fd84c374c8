"""A kind of macro that batchrunner knows nothing of, with settings of its own."""

import aiohttp

import batchrunner


class Lookup(batchrunner.Macro):
    class Settings(batchrunner.Macro.Settings):
        server: str
        verb: str = "GET"
        edition: int = 1

    columns = ("id",)

    async def open(self):
        self.session = aiohttp.ClientSession(self.settings.server, raise_for_status=True)

    async def __call__(self, call):
        return [await call.send(self.ask, id) for (id,) in call.keys]

    async def ask(self, id):
        async with self.session.request(self.settings.verb, f"/{self.settings.edition}/{id}") as response:
            return batchrunner.Reply(await response.read(), response.status, cost={"credits": 2})

    async def close(self):
        await self.session.close()
