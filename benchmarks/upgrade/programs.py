"""Asks a deployment what a program that follows the last release's manual would ask."""

import csv
import json
import re

import aiohttp

from tests.end_to_end.product import API_TOKEN, PASSWORD

# Prints the commands' options and the simulator's names, for whichever release runs it.
NAMES = """
import inspect, json, simulator
from django.core.management import get_commands, load_command_class
names = list(simulator.__all__)
for name in simulator.__all__:
    found = getattr(simulator, name)
    names += [f"{name}.{each}" for each in dir(found) if each[0] != "_"]
    if name != "FramesLost":
        names += [f"{name}({each}" for each in inspect.signature(found).parameters]
for name, app in get_commands().items():
    if app == "steadyline":
        usage = load_command_class(app, name).create_parser("steadyline", name).format_help()
        names += [name, *(f"{name} {word}" for word in usage.split() if word.startswith("--"))]
print(json.dumps(names))
"""
SAMPLE = re.compile(r"^(steadyline_\w+)(\{.*\})? (\S+)$", re.MULTILINE)
LABEL = re.compile(r'\w+="[^"]*"')


async def log_in(http, user):
    await http.get("/login/")
    token = next(each.value for each in http.cookie_jar if "csrf" in each.key)
    form = {"username": user, "password": PASSWORD, "csrfmiddlewaretoken": token}
    async with http.post("/login/", data=form, allow_redirects=False) as answer:
        assert answer.status == 302, await answer.text()


async def get(http, path):
    """Returns an answer's text, or the first event of a stream."""
    async with http.get(path, allow_redirects=False) as answer:
        assert answer.status == 200, (path, answer.status)
        if answer.content_type == "text/event-stream":
            async for line in answer.content:
                if line.startswith(b"data:"):
                    return line.removeprefix(b"data:")
        return await answer.text()


def with_token(url):
    return aiohttp.ClientSession(
        url, headers={"Authorization": f"Bearer {API_TOKEN}"}, read_bufsize=2**22
    )


async def answers(login, token, sids, incident_ids):
    """Returns the answers that must keep their values, and those that must keep their keys."""
    values, shapes = {}, {}
    for sid in sids:
        values[f"{sid} with a login"] = json.loads(await get(login, f"/api/calls/{sid}"))
        values[f"{sid} with the token"] = json.loads(await get(token, f"/api/calls/{sid}"))
    for path in ("health", "health?window=2678400", "incidents", "rules", "live"):
        shapes[path] = json.loads(await get(token, f"/api/{path}"))
    incidents = shapes["incidents"]["incidents"]
    values["incidents"] = {each["id"]: each for each in incidents if each["id"] in incident_ids}
    values["rules"] = {
        each["rule"]: {line["tier"]: (line["threshold"], line["unit"]) for line in each["lines"]}
        for each in shapes["rules"]["rules"]
    }
    heading = (await get(login, "/calls.csv?outcome=lost")).splitlines()[:1]
    values["calls.csv"] = dict(enumerate(next(csv.reader(heading))))
    metrics = {
        f"{name}{{{','.join(sorted(LABEL.findall(labels)))}}}": value  # Their order means nothing.
        for name, labels, value in SAMPLE.findall(await get(token, "/metrics"))
    }
    # The changelog announces that a broken connection has a new label.
    shapes["metrics"] = {each.replace('"connect"', '"connection_lost"'): None for each in metrics}
    # A rule's window can run empty during the upgrade. It then has a threshold and no value.
    for each in shapes["rules"]["rules"]:
        for tier in (line["tier"] for line in each["lines"] if line["value"] is None):
            labels = f'rule="{each["rule"]}",tier="{tier}"}}'
            empty = (name for name in metrics if "threshold" in name and name.endswith(labels))
            shapes["metrics"] |= {name.replace("threshold", "value"): None for name in empty}
    # The made-up agents take no more calls, so their counters have to stand still.
    values["counters"] = {
        series: round(float(value), 3)
        for series, value in metrics.items()
        if re.search(r'_(total|bucket|sum|count)\{.*agent="(?!Default")', series)
    }
    await get(login, "/calls/?figure=disconnect_rate&from=1780282520")  # as a message links
    for path in ("/healthz", "/readyz"):
        await get(token, path)
    return values, shapes


def broken(old, new, path="", only_keys=False):
    """Yields each part of the old answer that the new one lacks, or gives otherwise."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key, value in old.items():
            if key in new:
                yield from broken(value, new[key], f"{path}/{key}", only_keys)
            else:
                yield f"{path}/{key} is gone"
    elif isinstance(old, list) and isinstance(new, list) and (only_keys or len(old) == len(new)):
        for index, pair in enumerate(zip(old, new, strict=False)):
            yield from broken(*pair, f"{path}/{index}", only_keys)
    elif old != new and not only_keys:
        yield f"{path} was {old!r}, and is {new!r}"


async def documented_names(product, manual):
    """Returns the commands, options and simulator's names that work now, and are in the manual."""
    words = set(re.findall(r"\w+", manual))
    names = json.loads(await product.shell(NAMES))
    return {name for name in names if set(re.findall(r"\w+", name)) <= words}


def variables(manual):
    return set(re.findall(r"`(STEADYLINE_[A-Z_]+)`", manual))
