"""Makes a tool's HTTP request, once."""

import asyncio
import logging
from dataclasses import replace

import aiohttp
import orjson

from bridge.call.commands import RunTool
from bridge.call.events import ToolFinished
from bridge.call.profile import Identity
from bridge.call.records import ToolResult
from bridge.call.tools import MAY_HAVE_RUN

logger = logging.getLogger(__name__)

OUTPUT_LIMIT_BYTES = 8000


async def run(http: aiohttp.ClientSession, command: RunTool, call: Identity) -> ToolFinished:
    tool = command.tool
    try:
        async with asyncio.timeout(tool.timeout_seconds):
            status, text = await _post(http, command, call)
    except aiohttp.ClientConnectorError:
        unsent = _error(command, ToolResult.FAILED, "the service could not be reached")
        return replace(unsent, sent=False)
    except TimeoutError:
        return _error(command, ToolResult.UNKNOWN, f"no answer within {tool.timeout_seconds:g} s")
    except aiohttp.ClientError:
        return _error(command, ToolResult.UNKNOWN, "the connection broke")
    except Exception:
        # Whatever it was, a caller is on hold until there is an output.
        logger.exception("call=%s tool %r failed inside Steadyline", call.sid, tool.name)
        return _error(command, ToolResult.UNKNOWN, "the request failed")
    if 200 <= status < 300:
        return ToolFinished(command.run, ToolResult.DONE, text or '{"status":"done"}')
    if status >= 500:
        return _error(command, ToolResult.UNKNOWN, f"HTTP {status}")
    return _error(command, ToolResult.FAILED, f"HTTP {status}", text)


async def _post(http: aiohttp.ClientSession, command: RunTool, call: Identity) -> tuple[int, str]:
    tool = command.tool
    headers = {"Content-Type": "application/json"}
    if tool.secret:
        headers[tool.secret_header] = tool.secret
    if command.idempotency_key:
        headers["Idempotency-Key"] = command.idempotency_key
    body = {
        "tool": tool.name,
        "arguments": orjson.Fragment(command.arguments),
        "call_sid": call.sid,
        "caller": call.caller,
        "called": call.called,
    }
    # A redirect would resend the request, and its secret, to somewhere else.
    async with http.post(
        tool.url, data=orjson.dumps(body), headers=headers, allow_redirects=False
    ) as response:
        try:
            content = await response.content.readexactly(OUTPUT_LIMIT_BYTES + 1)
            content = content[:-1] + b" [the rest was cut off]"
        except asyncio.IncompleteReadError as whole:
            content = whole.partial
        return response.status, content.decode(errors="replace")


def _error(command: RunTool, result: ToolResult, detail: str, answer: str = "") -> ToolFinished:
    output = {"error": detail}
    if answer:
        output["answer"] = answer
    if result is ToolResult.UNKNOWN:
        if command.tool.read_only:
            result = ToolResult.FAILED
        else:
            output["note"] = MAY_HAVE_RUN
    return ToolFinished(command.run, result, orjson.dumps(output).decode(), detail)
