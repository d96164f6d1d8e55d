"""Asks a tool's health URL whether its service works."""

import aiohttp
from yarl import URL

from bridge import tool_failures
from bridge.models import Tool
from common import http_client
from common.redirects import RedirectError

LONGEST_SECONDS = 15.0  # This applies if the tool's own timeout is longer.


async def failure_of(http: aiohttp.ClientSession, tool: Tool) -> str:
    """Sends a GET, and returns why it failed, or an empty string if the answer was a 2xx.

    The words have neither the URL nor the answer's text, because either may hold a secret.
    """
    headers = {tool.secret_header: tool.secret} if gets_secret(tool) else {}
    seconds = min(tool.timeout_seconds, LONGEST_SECONDS)
    try:
        answer = await http_client.get(http, tool.health_url, headers, seconds)
    except RedirectError as error:
        return str(error)
    except aiohttp.ClientConnectorError:
        return tool_failures.UNREACHABLE
    except TimeoutError:
        return tool_failures.timed_out(seconds)
    except (aiohttp.InvalidURL, ValueError):
        return tool_failures.REQUEST_FAILED
    except aiohttp.ClientError:
        return tool_failures.BROKE_OFF
    return "" if 200 <= answer.status < 300 else tool_failures.http(answer.status)


def gets_secret(tool: Tool) -> bool:
    """Returns whether the health URL is sent the secret, which never leaves the tool's origin."""
    own, health = URL(tool.url), URL(tool.health_url)
    is_same = (own.scheme, own.host, own.port) == (health.scheme, health.host, health.port)
    return bool(tool.secret) and is_same
