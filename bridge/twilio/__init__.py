"""The caller leg: Twilio's webhooks, TwiML and Media Streams."""
