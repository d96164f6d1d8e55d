"""The button, the pages and the Prometheus series of test calls."""

import pytest
from django.contrib.auth.models import Group

from bridge.models import Agent
from monitoring import models
from monitoring.ingest.store import store
from monitoring.testcalls import queue
from tests.monitoring.testcalls.made_up import NO_GREETING, add_agents, placed
from tests.records import call_record


@pytest.fixture
def operator(viewer, django_user_model):
    django_user_model.objects.get(username="viewer").groups.add(Group.objects.get(name="operator"))
    return viewer


def press(client, agent_id):
    return client.post("/test-calls/ask", {"agent": agent_id}, follow=True)


def test_viewer_sees_results_but_cannot_spend_money(viewer):
    call = placed(Agent.objects.get(), "failed", 0)
    assert press(viewer, call.agent_id).status_code == 403
    for path in ("/setup/", "/test-calls/?agent=Default", call.get_absolute_url()):
        assert "/test-calls/ask" not in viewer.get(path).text
    assert NO_GREETING in viewer.get(call.get_absolute_url()).text
    viewer.logout()
    assert viewer.get(call.get_absolute_url()).status_code == 302


def test_double_click_leads_to_one_call(operator):
    assert "/test-calls/ask" in operator.get("/setup/").text
    first, second = (press(operator, Agent.objects.get().pk) for _ in range(2))
    assert first.redirect_chain == second.redirect_chain
    assert "Waiting to call Default" in second.text
    assert models.TestCall.objects.get().asked_by == "viewer"


@pytest.mark.parametrize("agent_id", ["", "x", "0", "9" * 5000], ids=len)
def test_unknown_agent_is_explained(operator, agent_id):
    assert "That agent no longer exists." in press(operator, agent_id).text


def test_daily_cap_is_explained(operator, monkeypatch):
    monkeypatch.setattr(queue, "MOST_ASKED_A_DAY", 1)
    call = placed(Agent.objects.get(), "passed", 0)
    assert "which is the limit" in press(operator, call.agent_id).text


def test_result_links_to_its_call_only_if_a_node_took_it(viewer):
    call = placed(Agent.objects.get(), "passed", 0)
    assert f"/calls/{call.sid}/" not in viewer.get(call.get_absolute_url()).text
    store([call_record(0, 10, id=call.sid)])
    assert f'"/calls/{call.sid}/"' in viewer.get(call.get_absolute_url()).text


def test_list_is_filtered_and_names_stay_text(viewer):
    Agent.objects.update(name="<b>銀座 & co")
    failed = placed(add_agents(1)[0], "failed", 0)
    passed = placed(Agent.objects.get(name__startswith="<"), "passed", 0)

    def listed(**query):
        text = viewer.get("/test-calls/", query).text
        assert "<b>" not in text
        return [call for call in (failed, passed) if call.sid in text]

    assert (listed(), listed(failed="on")) == ([failed, passed], [failed])
    assert (listed(agent="<b>銀座 & co"), listed(agent="<b>\0")) == ([passed], [])


def test_agents_page_has_the_button_and_the_agent_can_still_be_deleted(admin_client):
    call = placed(Agent.objects.get(), "passed", 0)
    path = f"/admin/bridge/agent/{call.agent_id}/"
    assert "Place a test call</button>" in admin_client.get(f"{path}change/").text
    assert "Place a test call</button>" not in admin_client.get("/admin/bridge/agent/add/").text
    admin_client.post(f"{path}delete/", {"post": "yes"})
    assert not models.TestCall.objects.exists()


def test_prometheus_has_each_agents_latest_result(viewer):
    passing, failing = add_agents(2, test_call_minutes=60)
    placed(passing, "failed", 0), placed(passing, "passed", 20), placed(failing, "failed", 0)
    placed(failing, "skipped", 20)
    assert {
        'steadyline_test_call_passed{agent="Shop 0"} 1.0',
        'steadyline_test_call_passed{agent="Shop 1"} 0.0',
        'steadyline_test_call_failed_in_a_row{agent="Shop 1"} 1.0',
        'steadyline_test_call_step_seconds{agent="Shop 0",step="greeting"} 1.25',
    } <= set(viewer.get("/metrics").text.splitlines())


def test_calls_lead_to_test_calls_and_a_test_calls_timeline_to_its_result(operator):
    test = placed(Agent.objects.get(), "failed", 0)
    store([call_record(0, 9, id=test.sid)])
    assert 'href="/test-calls/"' in operator.get("/calls/").text
    assert "/test-calls/ask" in operator.get("/test-calls/").text
    assert f'href="{test.get_absolute_url()}"' in operator.get(f"/calls/{test.sid}/").text
