"""What `doctor` says of the Twilio account, the nodes, and names that will not work."""

import asyncio
import io
import re
import time
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import pytest
from django.conf import settings
from django.core.management import call_command
from django.utils import timezone

from bridge.models import Agent
from monitoring.ingest.store import store
from monitoring.records import NodeRecord
from simulator import Realtime, Twilio, loopback
from steadyline import config
from steadyline.checks import services as service_checks
from tests.threads import off_loop

SID, OURS = "AC" + "1" * 32, "+12025550100"
TOKEN, OTHER_TOKEN = "a" * 32, "b" * 32


@pytest.fixture
async def twilio(transactional_db):
    async with loopback.serve([]) as url, Twilio(SID, TOKEN, url) as twilio:
        twilio.numbers = [{"phone_number": OURS, **webhooks(url)}]
        yield twilio


def webhooks(url):
    return {
        "voice_url": f"{url}/twilio/voice#rc=3&rp=ct,rt,5xx&rt=5000",
        "voice_method": "POST",
        "status_callback": f"{url}/twilio/status",
        "status_callback_method": "POST",
        "voice_fallback_url": "https://elsewhere.example/fallback.xml",
    }


@pytest.fixture
async def realtime():
    async with Realtime("key") as realtime:
        yield realtime


@pytest.fixture
def doctor(twilio, realtime, services, tmp_path, monkeypatch):
    """Returns the grade and the words of each result whose subject starts as given."""

    def run():
        with suppress(SystemExit):
            call_command("doctor", stdout=(output := io.StringIO()))
        return output.getvalue()

    async def doctor(*subjects, **env):
        usual = {
            "STEADYLINE_HOME": str(tmp_path),
            "DATABASE_URL": services["DATABASE_URL"],
            "STEADYLINE_PUBLIC_URL": twilio.public_url,
            "STEADYLINE_REALTIME_URL": realtime.url,
            "OPENAI_API_KEY": "key",
            "STEADYLINE_TWILIO_API_URL": twilio.api_url,
            "TWILIO_ACCOUNT_SID": SID,
            "TWILIO_AUTH_TOKEN": TOKEN,
        }
        monkeypatch.setattr(settings, "CONFIG", config.load(usual | env))
        output = await off_loop(run)
        assert not any(secret in output for secret in (TOKEN, OTHER_TOKEN, "hunter2"))
        results = output.replace("\n      →", " →").splitlines()
        return "\n".join(each for each in results if each[6:].startswith(subjects))

    return doctor


def fails(results, *words):
    return any(
        line.startswith("FAIL") and all(word in line for word in words)
        for line in results.splitlines()
    )


async def test_correct_account_passes(doctor):
    results = await doctor("Twilio", "Number")
    assert [line[:2] for line in results.splitlines()] == ["ok", "ok"]


@pytest.mark.parametrize("overrides", ["", "#rc=3"])
async def test_number_whose_first_request_is_not_retried_is_warned_of(doctor, twilio, overrides):
    url = f"{twilio.public_url}/twilio/voice"
    twilio.numbers[0]["voice_url"] = url + overrides
    (result,) = (await doctor("Number")).splitlines()
    assert result.lower().startswith("warn")
    assert f"Set it to {url}#rc=3&rp=ct,rt,5xx&rt=5000" in result


@pytest.mark.parametrize(
    ("change", "word"),
    [({"account_type": "Trial"}, "trial"), ({"account_status": "suspended"}, "suspended")],
)
async def test_account_that_cannot_carry_calls_is_named(doctor, twilio, change, word):
    vars(twilio).update(change)
    assert fails(await doctor("Twilio"), word)


async def test_secondary_token_alone_is_named_and_both_together_pass(doctor, twilio):
    twilio.secondary_token = OTHER_TOKEN
    assert fails(await doctor("Twilio", TWILIO_AUTH_TOKEN=OTHER_TOKEN), "secondary")
    assert not fails(await doctor("Twilio", TWILIO_SECONDARY_AUTH_TOKEN=OTHER_TOKEN))
    twilio.promote_secondary_token()
    results = await doctor("Twilio", TWILIO_SECONDARY_AUTH_TOKEN=OTHER_TOKEN)
    assert not fails(results)
    assert "warn  Twilio: it refuses TWILIO_AUTH_TOKEN" in results


async def test_api_key_in_the_wrong_place_is_named_and_in_its_own_passes(doctor, twilio):
    key = "SK" + "2" * 32
    twilio.api_keys = {key: "hunter2"}
    misplaced = await doctor("Twilio", TWILIO_ACCOUNT_SID=key, TWILIO_AUTH_TOKEN="hunter2")
    assert fails(misplaced, "API key", "TWILIO_API_KEY")
    both = {"TWILIO_API_KEY": key, "TWILIO_API_SECRET": "hunter2"}
    assert not fails(await doctor("Twilio", "Number", **both))
    assert fails(await doctor("Twilio", **both, TWILIO_AUTH_TOKEN="hunter2"), "TWILIO_AUTH_TOKEN")
    twilio.api_keys = {}
    assert "refuses TWILIO_API_KEY" in await doctor("Twilio", **both)


async def test_number_in_another_region_is_named(doctor, twilio):
    api_url = await twilio.move_to_region("ie1", OTHER_TOKEN)
    assert fails(await doctor("Number"), "TWILIO_REGION=ie1")
    assert fails(await doctor("Twilio", TWILIO_AUTH_TOKEN=OTHER_TOKEN), "TWILIO_REGION")
    irish = {"TWILIO_REGION": "ie1", "STEADYLINE_TWILIO_API_URL": api_url}
    results = await doctor("Twilio", "Number", **irish, TWILIO_AUTH_TOKEN=OTHER_TOKEN)
    assert [line[:2] for line in results.splitlines()] == ["ok", "ok"]


async def test_number_that_comes_through_a_sip_domain_is_no_failure(doctor, twilio):
    status = {
        "voice_status_callback_url": f"{twilio.public_url}/twilio/status",
        "voice_status_callback_method": "POST",
    }
    twilio.sip_domains = [
        {"domain_name": "example.sip.twilio.com"} | webhooks(twilio.public_url) | status
    ]
    await off_loop(lambda: Agent.objects.get().numbers.create(number="+81355550101"))
    results = await doctor("Twilio", "Number", "SIP")
    assert ("ok    SIP domain example.sip.twilio.com" in results, fails(results)) == (True, False)


async def test_transfer_number_in_a_country_that_twilio_may_not_dial_is_named(doctor, twilio):
    await off_loop(lambda: Agent.objects.update(transfer_number="+81355550101"))
    twilio.barred_countries = {"GB"}
    assert await doctor("Transfers") == "ok    Transfers: the account may dial JP"
    twilio.barred_countries = {"JP"}
    assert fails(await doctor("Transfer"), "+81355550101", "JP", "Geo permissions")


async def test_it_says_whether_a_request_from_twilio_has_ever_passed(doctor):
    async def heartbeat(**fields):
        await off_loop(store, [NodeRecord("n", time.time(), "n", 0, None, 0, 0, **fields)])
        return await doctor("Signatures")

    refused = [{"kind": "bad_signature", "since": time.time() - 60}]
    assert (await heartbeat()).startswith("warn  Signatures: no request from Twilio has passed")
    assert fails(await heartbeat(conditions=refused), "TWILIO_SHARED_KEYS", "secondary")
    assert (await heartbeat(conditions=refused, signed_at=time.time() - 90)).startswith("warn")
    assert (await heartbeat(conditions=refused, signed_at=time.time())).startswith("ok")


async def test_names_that_will_not_work(doctor, realtime, monkeypatch):
    monkeypatch.setattr(timezone, "localdate", lambda: datetime(2027, 1, 1, tzinfo=UTC).date())
    await off_loop(lambda: Agent.objects.update(model="gpt-realtime", language="jp"))
    fallback = {
        "STEADYLINE_FALLBACK_REALTIME_URL": realtime.url,
        "STEADYLINE_FALLBACK_API_KEY": "key",
        "STEADYLINE_FALLBACK_MODEL": "gpt-live-1.1",
        "STEADYLINE_FALLBACK_TRANSCRIPTION_MODEL": "whisper-1",
    }
    results = await doctor("Agent", "STEADYLINE_", **fallback)
    assert "warn  Agent Default: OpenAI shuts gpt-realtime down on 2027-01-20" in results
    assert "warn  STEADYLINE_FALLBACK_TRANSCRIPTION_MODEL: OpenAI shuts whisper-1" in results
    assert fails(results, "jp", "Japanese is ja")
    assert fails(results, "STEADYLINE_FALLBACK_MODEL", "another protocol")


async def test_missing_key_is_named_once(doctor):
    result = await doctor("Agent", OPENAI_API_KEY="")
    assert result.startswith("FAIL  Agent Default: OPENAI_API_KEY is not set → Set it")


async def test_what_many_agents_or_numbers_share_is_said_once(doctor, twilio):
    def add_agents():
        for number, name in enumerate(("Ginza", "Ueno")):
            Agent.objects.create(name=name).numbers.create(number=f"+1202555011{number}")

    await off_loop(add_agents)
    bare = webhooks(twilio.public_url) | {"voice_fallback_url": ""}
    twilio.numbers = [{"phone_number": f"+1202555011{number}", **bare} for number in range(2)]
    results = await doctor(
        "Agent", "Number", "STEADYLINE_", OPENAI_API_KEY="wrong", STEADYLINE_TIMEZONE="UTC"
    )
    typo, agents, numbers = results.splitlines()
    assert typo.endswith("has no effect → Did you mean STEADYLINE_TIME_ZONE?")
    assert fails(agents, "Agents ", "Default", "Ginza", "Ueno", "OPENAI_API_KEY")
    assert numbers.startswith("warn  Numbers +12025550110, +12025550111: ")
    assert Path(re.search("Host (.*) elsewhere", numbers)[1]).is_file()


@pytest.mark.parametrize(("living", "words"), [([], "none is ready"), (["alive"], "1 ready")])
async def test_dead_call_process_is_not_counted_as_ready(doctor, monkeypatch, living, words):
    async def beat(*names):
        beats = [NodeRecord(each, time.time(), each, 0, None, 0, 0, ready=True) for each in names]
        await off_loop(store, beats)

    monkeypatch.setattr(service_checks, "SILENT_AFTER_SECONDS", 1)
    await beat("dead", *living)
    checking = asyncio.create_task(doctor("Node"))
    while not (await asyncio.wait([checking], timeout=0.1))[0]:
        await beat(*living)
    dead, count = checking.result().splitlines()
    assert (dead.startswith("warn  Node dead: "), words in count) == (True, True)
