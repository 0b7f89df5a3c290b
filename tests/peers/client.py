"""Drives real servers through the gateway with the official Python client.

The argument is the gateway's URL. Environment: KEY, and LIMITED_KEY, whose only
scope is `tools:call:echo`.
"""

import asyncio
import os
import sys
from contextlib import asynccontextmanager

from mcp import Client, MCPError

from sdk_client import elicit, http_transport


@asynccontextmanager
async def connect(server, key):
    url = f"{sys.argv[1]}/{server}/mcp"
    transport = http_transport(url, {"X-API-Key": os.environ[key]})
    async with Client(transport, elicitation_callback=elicit) as client:
        yield client


async def main():
    async with connect("time", "KEY") as time:
        names = {tool.name for tool in (await time.list_tools()).tools}
        assert names == {"get_current_time", "convert_time"}
        noon = {
            "source_timezone": "UTC",
            "time": "12:00",
            "target_timezone": "Asia/Tokyo",
        }
        assert "T21:00:00+09:00" in str(await time.call_tool("convert_time", noon))

    async with connect("everything", "KEY") as everything:
        steps = []

        async def on_progress(progress, _total, _message):
            steps.append(progress)

        await everything.call_tool(
            "trigger-long-running-operation",
            {"duration": 0.3, "steps": 3},
            progress_callback=on_progress,
        )
        assert steps[:2] == [1, 2]
        asked = await everything.call_tool("trigger-elicitation-request", {})
        assert "elicited name" in str(asked)

    async with connect("everything", "LIMITED_KEY") as limited:
        assert [tool.name for tool in (await limited.list_tools()).tools] == ["echo"]
        try:
            await limited.call_tool("get-env", {})
        except MCPError as error:
            assert "tools:call:get-env" in str(error)
        else:
            raise AssertionError("the call was let through")
        echoed = await limited.call_tool("echo", {"message": "héllo"})
        assert "Echo: héllo" in str(echoed)
    print("ok")


asyncio.run(main())
