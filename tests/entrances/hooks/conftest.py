import contextlib
import json

import pytest

from support.hooks import Answer, configure
from twogate.entrances.hooks.service import HookService


class Hooks:
    def __init__(self, site):
        self.site, self.env = site, dict(site.env)
        self.service = HookService(str(site.config), str(site.ws), "socket")

    async def __call__(self, agent, payload, dialect=None):
        data = payload if isinstance(payload, bytes) else json.dumps(payload).encode()
        output, self.complaint = await self.service.answer(agent, data, self.env, 50)
        return Answer(dialect or agent, output)

    async def restart(self):
        await self.service.aclose()
        self.__init__(self.site)

    async def aclose(self):
        await self.service.aclose()


@pytest.fixture
async def hooks(site, monkeypatch):
    monkeypatch.chdir(site.ws)
    monkeypatch.setenv("HOME", str(site.home))
    configure(site)
    async with contextlib.aclosing(Hooks(site)) as hooks:
        yield hooks
