"""The official Python client, 1.x or 2.x, given only a URL, calls a tool there."""

import asyncio
import os
import sys
from asyncio.subprocess import PIPE
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread
from urllib.parse import parse_qs, urlsplit

import mcp

from sdk_client import IS_V1, http_transport

URL = sys.argv[1]
visits = []


async def visit(url):
    script = Path(__file__).with_name("person.js")
    person = await asyncio.create_subprocess_exec("node", script, url, stdout=PIPE)
    landed, _ = await person.communicate()
    if person.returncode:
        # The SDK would wait five minutes for the callback.
        os._exit(1)
    return landed.decode().strip()


async def open_url(url):
    visits.append(asyncio.create_task(visit(url)))


async def answer():
    query = parse_qs(urlsplit(await visits[-1]).query)
    return query["code"][0], query["state"][0]


class Callback(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


class Storage:
    tokens = client = None

    async def get_tokens(self):
        return self.tokens

    async def set_tokens(self, tokens):
        self.tokens = tokens

    async def get_client_info(self):
        return self.client

    async def set_client_info(self, client):
        self.client = client


async def call_with_v1(*call):
    from mcp.client.auth import OAuthClientProvider
    from mcp.shared.auth import OAuthClientMetadata

    server = ThreadingHTTPServer(("127.0.0.1", 0), Callback)
    Thread(target=server.serve_forever, daemon=True).start()
    redirect = f"http://127.0.0.1:{server.server_port}/callback"
    metadata = OAuthClientMetadata(client_name="Test client", redirect_uris=[redirect])
    auth = OAuthClientProvider(URL, metadata, Storage(), open_url, answer)
    async with (
        http_transport(URL, {}, auth) as streams,
        mcp.ClientSession(*streams) as client,
    ):
        await client.initialize()
        return (await client.call_tool(*call)).structuredContent


async def call_with_v2(*call):
    from mcp.client.oauth import BrowserAuth

    auth = BrowserAuth("Test client", open_url=open_url)
    async with mcp.Client(http_transport(URL, {}, auth)) as client:
        return (await client.call_tool(*call)).structured_content


async def main():
    call = call_with_v1 if IS_V1 else call_with_v2
    print((await call("echo", {"text": "héllo"}))["value"])
    assert len(await asyncio.gather(*visits)) == 1


asyncio.run(main())
