"""Forty restaurants are run from the example file, in Japanese, from an empty state."""

import json
import re
from datetime import datetime
from pathlib import Path
from urllib.parse import unquote
from zoneinfo import ZoneInfo

import pytest
from playwright.async_api import expect
from standardwebhooks import Webhook
from yarl import URL

from common.sending import signed
from simulator import Answer, Restaurant, Twilio, until
from tests.end_to_end.product import ACCOUNT_SID, API_KEY, AUTH_TOKEN, PASSWORD, free_port

EXAMPLE = Path(__file__).parents[2] / "examples" / "restaurants.yaml"
SECRETS = {"BOOKING_SECRET": "Bearer of-the-diary", "CRM_SECRET": signed.new_secret()}
CRM = """
call_webhooks:
  CRM: {url: {env: CRM_URL}, secret: {env: CRM_SECRET}, with_transcripts: true}
"""
GINZA, SHINJUKU = "+81300000101", "+81300000111"
ASKED, POLITE, CURT = "明日の七時に二人でお願いします。", "丁寧な日本語", "くだけた日本語"
OTHER_TEAMS = ["新宿", "品川", "上野", "城西", "城南", "城東", "josai@", SHINJUKU[3:]]
HEALTH = "api/health?window=3600"
MOST_PAGES = 200


@pytest.fixture
async def twilio(product, realtime):
    url = f"http://127.0.0.1:{free_port()}"
    async with Twilio(ACCOUNT_SID, AUTH_TOKEN, url) as twilio:
        product.env |= {
            "OPENAI_API_KEY": API_KEY,
            "TWILIO_ACCOUNT_SID": ACCOUNT_SID,
            "TWILIO_AUTH_TOKEN": AUTH_TOKEN,
            "STEADYLINE_PUBLIC_URL": url,
            "STEADYLINE_REALTIME_URL": realtime.url,
            "STEADYLINE_TWILIO_API_URL": twilio.api_url,
            "STEADYLINE_DRAIN_SECONDS": "0.5",
            "STEADYLINE_LANGUAGE": "ja",
            "STEADYLINE_TIME_ZONE": "Asia/Tokyo",
        }
        await product.start("up", port=URL(url).port)
        yield twilio


async def test_from_the_example_file_to_a_crm_a_revert_and_a_team(
    product, twilio, realtime, receiver, page
):
    async def apply(text):
        (product.folder / "fleet.yaml").write_text(text)
        env = SECRETS | {"CRM_URL": receiver.url("crm")}
        status, output = await product.run("config", "apply", "fleet.yaml", "--author=sato", **env)
        assert status == 0, output
        await product.agents_reloaded()

    async def book(number):
        """Returns what the session was told, and what the CRM got."""
        realtime.script_transcripts(ASKED)
        call = await twilio.call(number)
        session = await realtime.session_for(call)
        await until(lambda: len(call.answers_heard) == 2, 30, "the notice and the greeting")
        await call.wait_quiet()
        assert call.heard.startswith(notice.audio)
        booking = {"date": "2027-01-09", "time": "19:00", "people": 2, "name": "サトウ"}
        session.script(Answer(tool="book_table", arguments=booking))
        await call.say()
        await until(lambda: diary.has_heard_from(call.sid), 30)
        await call.wait_quiet()
        await call.hang_up()
        await until(lambda: call.sid in str(receiver.messages("crm")), 30)
        last = [each for each in receiver.requests["crm"] if call.sid.encode() in each.content][-1]
        return session, Webhook(SECRETS["CRM_SECRET"]).verify(last.content, dict(last.headers))

    async with Restaurant() as diary:
        text = EXAMPLE.read_text().replace("https://diary.example.com/book", diary.url) + CRM
        await apply(text)
        await notices_are_rendered(product)
        [notice] = realtime.answers
        await product.agents_reloaded()

        days = {today()}
        session, sent = await book(GINZA)
        told = json.dumps(session.items, ensure_ascii=False, default=str)
        assert "「食事処 つきあかり」銀座店の予約係" in session.config["instructions"]
        assert any(day in told for day in days | {today()})
        assert "Asia/Tokyo" in told
        assert (sent["agent"], sent["served"]) == ("銀座店", True)
        assert ASKED in sent["summary"]
        assert "サトウ" in sent["tools"][0]["arguments"]
        first = sent["agent_version"]

        await apply(text.replace(POLITE, CURT))
        session, sent = await book(GINZA)
        assert CURT in session.config["instructions"]
        assert sent["agent_version"] == first + 1

        await log_in(page, product, "admin")
        await page.goto(f"{product.url}/admin/bridge/agent/?q=銀座")
        await page.get_by_role("link", name="銀座店").click()
        await page.locator("a[href$='/versions/']").click()
        await expect(page.locator(".versions tbody tr").first).to_contain_text("sato")
        await page.locator(f"a[href$='/{first}/revert/']").click()
        await page.locator(".versions [type=submit]").click()
        await expect(page.locator(".messagelist .success")).to_be_visible()
        await product.agents_reloaded()
        session, own = await book(GINZA)
        assert POLITE in session.config["instructions"]
        assert own["agent_version"] == first + 2
        _, other = await book(SHINJUKU)
        assert other["agent"] == "新宿店"

    status, exported = await product.run("config", "export")
    assert status == 0
    assert not [each for each in [*SECRETS.values(), receiver.url("crm")] if each in exported]

    token = await add_token(page, product)
    await add_user(page, product, "toshin")
    await log_in(page, product, "toshin")
    seen = await follow_links(page, product.url)
    await page.context.clear_cookies()
    bearer = {"Authorization": f"Bearer {token}"}
    for path in ("api/calls", HEALTH, "api/incidents", "api/rules", "metrics"):
        answer = await page.request.get(f"{product.url}/{path}", headers=bearer)
        assert answer.ok
        seen[path] = await answer.text()
        if path.startswith("api/"):  # Its Japanese is escaped.
            seen[path] = json.dumps(json.loads(seen[path]), ensure_ascii=False)
    assert all(own["sid"] in seen[path] for path in ("/calls/", "api/calls"))
    traces = [*OTHER_TEAMS, other["sid"]]
    assert [(path, each) for path in seen for each in traces if each in seen[path]] == []
    assert json.loads(seen[HEALTH])["calls"] == 3
    hidden = await page.request.get(f"{product.url}/api/calls/{other['sid']}", headers=bearer)
    assert hidden.status == 404
    assert "Traceback" not in product.output


def today():
    return f"{datetime.now(ZoneInfo('Asia/Tokyo')):%Y-%m-%d}"


async def notices_are_rendered(product):
    await product.shell(
        "import time\n"
        "for _ in range(60):\n"
        "    if not Prompt.objects.filter(pending=True): break\n"
        "    time.sleep(0.5)\n"
        "assert Prompt.objects.exclude(digest='').count() == 40, Prompt.objects.values()"
    )


async def log_in(page, product, name):
    await page.context.clear_cookies()
    await page.goto(product.url)
    await page.fill("[name=username]", name)
    await page.fill("[name=password]", PASSWORD)
    await page.press("[name=password]", "Enter")
    await page.wait_for_url(f"{product.url}/")


async def add_token(page, product):
    await page.goto(f"{product.url}/admin/dashboard/apitoken/add/")
    await page.fill("#id_name", "都心のCRM")
    for scope in await page.locator("[name=scopes]").all():
        await scope.check()
    await page.get_by_label("都心", exact=True).check()
    await page.click("[name=_save]")
    return await page.locator("#secret").inner_text()


async def add_user(page, product, name):
    await page.goto(f"{product.url}/admin/auth/user/add/")
    await page.fill("#id_username", name)
    await page.fill("#id_password1", PASSWORD)
    await page.fill("#id_password2", PASSWORD)
    await page.get_by_label("都心", exact=True).check()
    await page.click("[name=_save]")
    await page.click("#id_groups_add_all")
    await page.click("[name=_save]")
    await expect(page.locator("#result_list")).to_contain_text("都心")


async def follow_links(page, url):
    """Returns the text of one page of each kind that links lead to, by its path."""
    waiting, kinds, seen = [URL(url).with_path("/")], set(), {}
    while waiting:
        link = waiting.pop(0)
        kind = re.sub(r"\d+|CA\w+", "", link.path), *sorted(link.query)[:1]
        if link.origin() != URL(url) or kind in kinds:
            continue
        kinds.add(kind)
        answer = await page.request.get(str(link))
        assert answer.ok, (link, answer.status)
        text = (await answer.body()).decode(errors="replace")
        seen[link.path_qs] = unquote(text)
        found = re.findall(r'<a [^>]*href="([^"#]+)', text.replace("&amp;", "&"))
        waiting += [link.join(URL(each)) for each in found]
        assert len(seen) < MOST_PAGES
    return seen
