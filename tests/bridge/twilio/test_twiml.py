"""The documents that are written as text are those that Twilio's own library would write."""

from twilio.twiml.voice_response import VoiceResponse

from bridge.call.profile import Identity
from bridge.runtime.decisions import AskAgain, OfferStream, Ticket
from bridge.twilio import tokens, twiml
from bridge.twilio.account import Account

ACCOUNT = Account("https://a&b.example", "AC1", "token", "")
CALL = Identity("CA1", "+12025550123", "+12025550100", 1.5)
RETRIES = "#rc=3&rp=ct,rt,5xx"


def test_stream(monkeypatch):
    monkeypatch.setattr(tokens, "issue", lambda ticket: 'a:"<b>')
    expected = VoiceResponse()
    expected.connect(action=f"https://a&b.example/twilio/resume?stream=2-1500{RETRIES}").stream(
        url="wss://a&b.example/twilio/stream",
        status_callback="https://a&b.example/twilio/status?stream=2-1500",
    ).parameter(name="token", value='a:"<b>')
    assert twiml.render(ACCOUNT, OfferStream(Ticket(CALL, 2))) == str(expected)


def test_asking_again():
    expected = VoiceResponse()
    expected.redirect(f"https://a&b.example/twilio/voice?stream=0-1500{RETRIES}")
    assert twiml.render(ACCOUNT, AskAgain(CALL)) == str(expected)
