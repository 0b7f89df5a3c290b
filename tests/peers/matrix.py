"""Uses every feature of a fixture server with the official Python client, 1.x or 2.x.

The argument is the URL. Environment: KEY. No one else may call `progress_then_ask` on
that fixture meanwhile.
"""

import asyncio
import os
import sys
import warnings
from contextlib import asynccontextmanager

import mcp
from mcp import types

from sdk_client import IS_V1, elicit, http_transport, sample

WATCHED = "test://watched-resource"
notifications = []


def wire(model):
    """The JSON form, since the major versions name their fields differently."""
    return model.model_dump(mode="json", by_alias=True, exclude_none=True)


def text_of(result):
    assert not wire(result).get("isError"), result
    return result.content[0].text


async def on_message(message):
    # Transport errors come this way too.
    if isinstance(message, Exception):
        print(repr(message), file=sys.stderr)
    else:
        notifications.append(wire(message))


async def hear(kind, count):
    method = f"notifications/{kind}"
    for _ in range(1000):
        heard = [
            each.get("params") for each in notifications if each["method"] == method
        ]
        if len(heard) >= count:
            return heard
        await asyncio.sleep(0.01)
    raise AssertionError(f"heard {len(heard)} of {count} {method}")


@asynccontextmanager
async def connect():
    headers = {"Authorization": f"Bearer {os.environ['KEY']}"}
    transport = http_transport(sys.argv[1], headers)
    callbacks = {
        "elicitation_callback": elicit,
        "sampling_callback": sample,
        "message_handler": on_message,
    }
    if IS_V1:
        async with (
            transport as streams,
            mcp.ClientSession(*streams, **callbacks) as client,
        ):
            await client.initialize()
            await client.set_logging_level("info")
            yield client
    else:
        async with mcp.Client(transport, log_level="info", **callbacks) as client:
            assert client.protocol_version == "2026-07-28", client.protocol_version
            yield client


@asynccontextmanager
async def subscription(client):
    if IS_V1:
        await client.subscribe_resource(WATCHED)
        yield
        await client.unsubscribe_resource(WATCHED)
    else:
        async with client.listen(
            tools_list_changed=True, resource_subscriptions=[WATCHED]
        ):
            yield


async def legacy_task(client, name):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        tasks = client.experimental
    task_id = (await tasks.call_tool_as_task(name, {})).task.taskId
    async for task in tasks.poll_task(task_id):
        # The task's own requests arrive only while its result is awaited.
        if task.status == "input_required":
            break
    return await tasks.get_task_result(task_id, types.CallToolResult)


async def check(client):
    async def call(name, **arguments):
        return text_of(await client.call_tool(name, arguments))

    async def names():
        return {tool.name for tool in (await client.list_tools()).tools}

    assert {"echo", "echo_region", "progress_then_ask", "touch"} <= await names()
    assert await call("echo", text="héllo 世界 🌍") == "héllo 世界 🌍"
    # The second has to be encoded to fit in a header.
    for region in ["eu-west", "Zürich"]:
        assert await call("echo_region", region=region) == region

    steps = []

    async def on_progress(progress, _total, _message):
        steps.append(progress)

    starts = int(await call("side_effects"))
    greeting = await client.call_tool(
        "progress_then_ask", {}, progress_callback=on_progress
    )
    assert text_of(greeting) == "Hello, elicited name", greeting
    assert steps == [1, 2], steps
    assert int(await call("side_effects")) == starts + 1

    assert await call("test_sampling", prompt="?") == "LLM response: sampled text"

    await call("test_tool_with_logging")
    logs = [log["data"] for log in await hear("message", 3)]
    assert logs == ["first", "second", "third"], logs

    resource = await client.read_resource("test://static-text")
    assert resource.contents[0].text == "static text"

    async with subscription(client):
        await call("touch", uri="test://static-text")
        await call("touch", uri=WATCHED)
        assert (await hear("resources/updated", 1))[0]["uri"] == WATCHED
        added = await call("test_trigger_tool_change")
        await hear("tools/list_changed", 1)
        assert added in await names(), "the list is stale after its change"

    name = "test_prompt_with_arguments"
    prompt = await client.get_prompt(name, {"arg1": "salt", "arg2": "pepper"})
    assert prompt.messages[0].content.text == "salt and pepper"
    ref = types.PromptReference(type="ref/prompt", name=name)
    completed = await client.complete(ref, {"name": "arg1", "value": "par"})
    assert completed.completion.values == ["paris", "park"]

    # mcp 2.x has no task API.
    if IS_V1:
        greeting = await legacy_task(client, "slow_greeting")
        assert text_of(greeting) == "Hello, elicited name", greeting
        # It comes on another stream, and the SDK complains of one that it misses.
        statuses = [task["status"] for task in await hear("tasks/status", 3)]
        assert statuses == ["input_required", "working", "completed"], statuses


async def main():
    async with connect() as client:
        await check(client)
    print("ok")


# The SDK would wait for ever for a reply that does not come.
asyncio.run(asyncio.wait_for(main(), 60))
