"""What the peers share: their settings, Twilio's webhooks and the server."""

import os

import uvicorn
from fastapi import FastAPI, Request, Response

PORT = int(os.environ["PORT"])
REALTIME_URL = os.environ["REALTIME_URL"]
API_KEY = os.environ["OPENAI_API_KEY"]
INSTRUCTIONS = "You take table bookings for a restaurant by telephone. Be brief."
OPENING = "Greet the caller."

app = FastAPI()


@app.post("/twilio/voice")
async def voice(request: Request):
    stream = f'<Stream url="ws://{request.url.netloc}/twilio/stream"/>'
    return Response(f"<Response><Connect>{stream}</Connect></Response>", media_type="text/xml")


@app.post("/twilio/status")
async def status():
    """The simulated number has a status callback, and counts a 404 as an error."""
    return Response(status_code=204)


def serve():
    uvicorn.run(
        app,
        host="127.0.0.1",
        port=PORT,
        loop="asyncio",
        ws_per_message_deflate=False,
        log_level="warning",
    )
