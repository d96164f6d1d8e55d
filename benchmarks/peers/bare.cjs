// A bare relay on Node and `ws`, with no recovery. It does the same job as plain.py.
//
// PORT=… REALTIME_URL=… OPENAI_API_KEY=… NODE_PATH=.venv/peers/node/node_modules \
//   node benchmarks/peers/bare.cjs
//
// `ws` sets TCP_NODELAY on every socket by itself.

const http = require("node:http");
const { WebSocket, WebSocketServer } = require("ws");

const { PORT, REALTIME_URL, OPENAI_API_KEY } = process.env;
const MODEL = "gpt-realtime-2.1";
const OPENING = "Greet the caller.";
const ULAW = { type: "audio/pcmu" };
const SESSION = {
  type: "realtime",
  instructions: "You take table bookings for a restaurant by telephone. Be brief.",
  output_modalities: ["audio"],
  audio: {
    input: {
      format: ULAW,
      turn_detection: { type: "server_vad" },
      transcription: { model: "gpt-4o-mini-transcribe" },
    },
    output: { format: ULAW },
  },
};

function relay(twilio) {
  const model = new WebSocket(`${REALTIME_URL}?model=${MODEL}`, {
    headers: { Authorization: `Bearer ${OPENAI_API_KEY}` },
    perMessageDeflate: false,
  });
  const tellModel = (event) => model.send(JSON.stringify(event));
  const tellTwilio = (message) => twilio.send(JSON.stringify(message));
  let streamSid = null;
  // Twilio's clock, and what it read when the answer being played began.
  let nowMs = 0;
  let answerBeganMs = 0;
  let answerId = null;
  let marksOut = 0;

  function greet() {
    const content = [{ type: "input_text", text: OPENING }];
    const item = { type: "message", role: "user", content };
    tellModel({ type: "session.update", session: SESSION });
    tellModel({ type: "conversation.item.create", item });
    tellModel({ type: "response.create" });
  }

  function play(event) {
    if (event.item_id !== answerId) {
      answerId = event.item_id;
      answerBeganMs = nowMs;
    }
    marksOut += 1;
    tellTwilio({ event: "media", streamSid, media: { payload: event.delta } });
    tellTwilio({ event: "mark", streamSid, mark: { name: "delta" } });
  }

  function interrupt() {
    if (!marksOut || !answerId) return;
    tellTwilio({ event: "clear", streamSid });
    tellModel({
      type: "conversation.item.truncate",
      item_id: answerId,
      content_index: 0,
      audio_end_ms: nowMs - answerBeganMs,
    });
    answerId = null;
  }

  // Twilio's messages wait in its socket until the model can be sent them.
  twilio.pause();
  model.on("open", () => twilio.resume());

  twilio.on("message", (data) => {
    const message = JSON.parse(data);
    if (message.event === "media") {
      nowMs = Number(message.media.timestamp);
      tellModel({ type: "input_audio_buffer.append", audio: message.media.payload });
    } else if (message.event === "mark") {
      marksOut -= 1;
    } else if (message.event === "start") {
      streamSid = message.start.streamSid;
      greet();
    }
  });

  model.on("message", (data) => {
    const event = JSON.parse(data);
    if (event.type === "response.output_audio.delta") play(event);
    else if (event.type === "input_audio_buffer.speech_started") interrupt();
    else if (event.type === "error") console.error(event.error);
  });

  // When either side ends, so does the other.
  twilio.on("close", () => model.close());
  model.on("close", () => {
    twilio.resume();
    twilio.close();
  });
  twilio.on("error", console.error);
  model.on("error", console.error);
}

const server = http.createServer((request, response) => {
  if (request.url !== "/twilio/voice") return response.writeHead(204).end();
  const stream = `<Stream url="ws://${request.headers.host}/twilio/stream"/>`;
  response.writeHead(200, { "Content-Type": "text/xml" });
  response.end(`<Response><Connect>${stream}</Connect></Response>`);
});
const streams = new WebSocketServer({ server, path: "/twilio/stream", perMessageDeflate: false });
streams.on("connection", relay);
server.listen(Number(PORT), "127.0.0.1");
