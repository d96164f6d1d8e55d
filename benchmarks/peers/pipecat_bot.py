"""Pipecat between Twilio and the Realtime API, with its own error handling left as it comes.

PORT=… REALTIME_URL=… OPENAI_API_KEY=… .venv/peers/bin/python benchmarks/peers/pipecat_bot.py
"""

import sys

from fastapi import WebSocket
from hosting import API_KEY, INSTRUCTIONS, OPENING, REALTIME_URL, app, serve
from loguru import logger
from pipecat.frames.frames import LLMRunFrame
from pipecat.pipeline.pipeline import Pipeline
from pipecat.pipeline.worker import PipelineParams, PipelineWorker
from pipecat.processors.aggregators.llm_context import LLMContext
from pipecat.processors.aggregators.llm_response_universal import (
    LLMContextAggregatorPair,
    LLMUserAggregatorParams,
)
from pipecat.runner.utils import parse_telephony_websocket
from pipecat.serializers.twilio import TwilioFrameSerializer
from pipecat.services.openai.realtime import events
from pipecat.services.openai.realtime.llm import OpenAIRealtimeLLMService
from pipecat.transports.websocket.fastapi import FastAPIWebsocketParams, FastAPIWebsocketTransport
from pipecat.turns.user_turn_strategies import ExternalUserTurnStrategies
from pipecat.workers.runner import WorkerRunner

# At Twilio's own rate, audio is resampled only once each way: to and from the model's 24 kHz.
RATE = 8000


async def phone_line(socket):
    _, call = await parse_telephony_websocket(socket)
    # Hanging up would call Twilio's REST API.
    no_hang_up = TwilioFrameSerializer.InputParams(auto_hang_up=False)
    params = FastAPIWebsocketParams(
        serializer=TwilioFrameSerializer(call["stream_id"], call["call_id"], params=no_hang_up),
        audio_in_enabled=True,
        audio_out_enabled=True,
        add_wav_header=False,
    )
    return FastAPIWebsocketTransport(socket, params)


def realtime_model():
    hearing = events.AudioInput(
        turn_detection=events.SemanticTurnDetection(),
        transcription=events.InputAudioTranscription(),
    )
    session = events.SessionProperties(audio=events.AudioConfiguration(input=hearing))
    settings = OpenAIRealtimeLLMService.Settings(
        system_instruction=INSTRUCTIONS, session_properties=session
    )
    return OpenAIRealtimeLLMService(api_key=API_KEY, base_url=REALTIME_URL, settings=settings)


@app.websocket("/twilio/stream")
async def stream(socket: WebSocket):
    await socket.accept()
    line = await phone_line(socket)
    # The service picks these strategies anyway. Naming them saves loading a local turn model first.
    turns = LLMUserAggregatorParams(user_turn_strategies=ExternalUserTurnStrategies())
    context = LLMContext([{"role": "developer", "content": OPENING}])
    caller, agent = LLMContextAggregatorPair(context, user_params=turns)
    worker = PipelineWorker(
        Pipeline([line.input(), caller, realtime_model(), line.output(), agent]),
        params=PipelineParams(audio_in_sample_rate=RATE, audio_out_sample_rate=RATE),
    )
    runner = WorkerRunner(handle_sigint=False)

    @line.event_handler("on_client_connected")
    async def greet(*_):
        await worker.queue_frame(LLMRunFrame())

    @line.event_handler("on_client_disconnected")
    async def end(*_):
        await runner.cancel()

    await runner.add_workers(worker)
    await runner.run()


if __name__ == "__main__":
    logger.remove()
    logger.add(sys.stderr, level="WARNING")
    serve()
