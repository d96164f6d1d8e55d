"""Takes test calls through the queue without placing them."""

from bridge.models import Agent
from monitoring import models
from monitoring.testcalls import queue
from monitoring.testcalls.steps import Step
from tests.records import at

Result = models.TestCall.Result
NO_GREETING = "The greeting step failed: the provider refused the key. Check OPENAI_API_KEY."


def add_agents(count, **fields):
    return Agent.objects.bulk_create(Agent(name=f"Shop {n}", **fields) for n in range(count))


def end(call, result, seconds):
    greeting = Step("greeting", result, 1.25 if result == "passed" else None)
    queue.note_progress(call, [Step("webhook", "passed", 0.05), greeting])
    queue.finish(call, Result(result), "" if result == "passed" else NO_GREETING, at(seconds))
    call.refresh_from_db()
    return call


def placed(agent, result, seconds):
    asked = queue.ask(agent, "command", "", at(seconds))
    return end(queue.take(asked.sid, at(seconds)), result, seconds)
