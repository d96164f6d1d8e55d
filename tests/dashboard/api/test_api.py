import pytest
from django.test import Client
from prometheus_client.parser import text_string_to_metric_families

from alerts.incidents import evaluate
from bridge.records import TurnRecord
from monitoring.ingest.store import store
from tests.records import add_calls, add_heartbeat, at, epoch

pytestmark = pytest.mark.usefixtures("at_minute_one")
PATHS = ["/api/health", "/api/incidents", "/api/calls/CA0", "/metrics"]


@pytest.fixture
def program(configure):
    configure(api_token="token")
    return Client(headers={"Authorization": "Bearer token"})


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize(
    ("token", "offered"), [("token", "Bearer wrong"), ("", "Bearer "), ("token", "")]
)
def test_wrong_or_unset_token_is_refused(client, configure, path, token, offered):
    configure(api_token=token)
    assert client.get(path, headers={"Authorization": offered}).status_code == 401


def test_health(program):
    add_calls(0, good=3, disrupted=1, seconds=2)
    add_heartbeat(55, 128)
    expected = {
        "calls": 4,
        "active_calls": 0,
        "disconnect_rate": 0.25,
        "reconnect_success_rate": 1,
        "mean_recovery_seconds": 2,
        "heap_mb": 128,
        "session_resets": 0,
    }
    assert program.get("/api/health").json().items() >= expected.items()
    assert program.get("/api/health?window=30").json()["disconnect_rate"] is None


@pytest.mark.parametrize("window", ["0", "-5", "soon", "nan", "1e30", ""])
def test_bad_window_is_told_why(program, window):
    response = program.get("/api/health", {"window": window})
    assert (response.status_code, "window must be" in response.text) == (400, True)


def test_only_the_permission_yields_transcripts_and_full_numbers(program, viewer, admin_client):
    [call] = add_calls(0, disrupted=1)
    store([TurnRecord("t", epoch(1), call.id, 1, "caller", "My card is", False, epoch(1))])
    for client in (program, viewer):
        for path in (f"/api/calls/{call.id}", f"/calls/{call.id}/", "/calls/"):
            assert "My card" not in client.get(path).text
            assert call.caller not in client.get(path).text
    body = admin_client.get(f"/api/calls/{call.id}").json()
    assert (body["sid"], body["outcome"], body["caller"]) == (call.id, "completed", call.caller)
    assert body["transcript"][0]["text"] == "My card is"
    outage = {"leg": "model", "cause": "close_1011", "result": "recovered", "recovery_seconds": 1}
    assert body["outages"][0].items() >= outage.items()
    assert program.get("/api/calls/CA0").status_code == 404


def test_incidents(program):
    add_calls(0, disrupted=9)
    evaluate.evaluate_all(at(20))
    [incident] = program.get("/api/incidents").json()["incidents"]
    expected = {"rule": "disconnect_rate", "tier": "oncall", "state": "firing"}
    assert incident.items() >= expected.items()


def test_metrics_leave_out_figures_with_no_data(program):
    add_calls(0, good=2)
    families = text_string_to_metric_families(program.get("/metrics").text)
    values = {sample.name: sample.value for family in families for sample in family.samples}
    assert (values["steadyline_recent_calls"], values["steadyline_disconnect_ratio"]) == (2, 0)
    assert "steadyline_reconnect_success_ratio" not in values
