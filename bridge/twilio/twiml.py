"""Our answers to Twilio's webhooks."""

from twilio.twiml.voice_response import VoiceResponse

from bridge import prompts
from bridge.call.commands import Finish
from bridge.twilio.account import Account

# By default Twilio retries a webhook once, and only if it could not connect.
_RETRIES = "#rc=3&rp=ct,5xx"


def stream(account: Account, token: str) -> str:
    """Twilio never reconnects a stream. Without `action` it would hang up when one closes."""
    response = VoiceResponse()
    connect = response.connect(action=f"{account.public_url}/twilio/resume{_RETRIES}")
    media = connect.stream(
        url=account.stream_url, status_callback=f"{account.public_url}/twilio/status"
    )
    media.parameter(name="token", value=token)
    return str(response)


def ending(finish: Finish, language: str) -> str:
    response = VoiceResponse()
    if not finish.caller_told:
        wording = prompts.wording(language)
        text = wording.transfer if finish.transfer_to else wording.goodbye
        response.say(text, language=wording.locale)
    if finish.transfer_to:
        response.dial(finish.transfer_to)
    else:
        response.hangup()
    return str(response)
