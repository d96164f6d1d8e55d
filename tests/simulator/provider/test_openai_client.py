"""The `openai` package's own Realtime client against the simulator."""

import asyncio
import base64

from openai import AsyncOpenAI

from simulator import Answer, Realtime
from tests.simulator.provider.openai_types import assert_client_event, assert_server_event
from tests.simulator.relay import KEY, MODEL, configuration

TURN = base64.b64encode(b"\x20\xa0" * 1600 + b"\xff" * 4800).decode()


async def read_until(connection, kind):
    events = []
    async with asyncio.timeout(10):
        while not events or events[-1].type != kind:
            events.append(await connection.recv())
    return events


async def test_a_whole_conversation():
    async with Realtime(KEY, reply_seconds=0, transcribe_seconds=0) as realtime:
        realtime.script(Answer(tool="book", arguments={"people": 2}), Answer(1, "Booked for two."))
        realtime.script_transcripts("A table for two.")
        base = realtime.url.removesuffix("/realtime")
        async with (
            AsyncOpenAI(
                api_key=KEY, base_url=base.replace("ws", "http"), websocket_base_url=base
            ) as ai,
            ai.realtime.connect(model=MODEL, websocket_connection_options={"proxy": None}) as line,
        ):
            settings = configuration(transcription={"model": "gpt-transcribe"})["session"]
            await line.session.update(session=settings)
            updated = (await read_until(line, "session.updated"))[-1]
            await line.input_audio_buffer.append(audio=TURN)
            turn = await read_until(line, "response.done")
            [tool] = turn[-1].response.output
            output = {"type": "function_call_output", "call_id": tool.call_id, "output": "ok"}
            await line.conversation.item.create(item=output)
            await line.response.create()
            answer = await read_until(line, "response.done")
            [item] = answer[-1].response.output
            await line.conversation.item.truncate(
                item_id=item.id, content_index=0, audio_end_ms=400
            )
            await line.conversation.item.retrieve(item_id=item.id)
            cut = (await read_until(line, "conversation.item.retrieved"))[-1]
            await line.response.create(
                response={"conversation": "none", "output_modalities": ["text"]}
            )
            summary = (await read_until(line, "response.done"))[-1]

    [session] = realtime.sessions
    deltas = [event.delta for event in answer if event.type == "response.output_audio.delta"]
    assert updated.session.audio.output.format.type == "audio/pcmu"
    assert (tool.name, tool.arguments) == ("book", '{"people":2}')
    assert "A table for two." in [getattr(event, "transcript", None) for event in turn + answer]
    assert b"".join(map(base64.b64decode, deltas)) == session.answers[0].audio
    assert item.content[0].transcript == "Booked for two."
    assert answer[-1].response.usage.output_token_details.audio_tokens == 20
    assert cut.item.content[0].transcript == ""
    assert (
        summary.response.output[0].content[0].text
        == "The caller is booking a table. A table for two."
    )
    assert session.errors == []
    for event in session.received:
        assert_client_event(event)
    for event in session.sent:
        assert_server_event(event)
