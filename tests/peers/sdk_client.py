"""What the Python clients share. It works with mcp 1.x and 2.x."""

from contextlib import asynccontextmanager
from importlib import import_module
from importlib.metadata import version

from mcp import types
from mcp.client.streamable_http import streamable_http_client

IS_V1 = version("mcp").startswith("1.")
httpx = import_module("httpx" if IS_V1 else "httpx2")


async def elicit(_context, _params):
    return types.ElicitResult(action="accept", content={"name": "elicited name"})


async def sample(_context, _params):
    content = types.TextContent(type="text", text="sampled text")
    return types.CreateMessageResult(role="assistant", model="fake", content=content)


@asynccontextmanager
async def http_transport(url, headers, auth=None):
    async with (
        httpx.AsyncClient(
            headers=headers, auth=auth, timeout=60, trust_env=False
        ) as http,
        streamable_http_client(url, http_client=http) as streams,
    ):
        yield streams[:2]
