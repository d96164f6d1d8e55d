// Keeps the overview current, and says so when it cannot.

import { draw } from "./charts.js";
import { replace } from "./sections.js";
import { serverSays } from "./times.js";

const STALE_MS = 6000;
// A socket can die without closing, and then it is only silent.
const SILENT_MS = 10000;
const RECONNECT_MS = 1500;
const ANSWER_MS = 10000;

let socket;
let dataAt = Date.now();
let heardAt = Date.now();
let answeredAt = 0;
let problem = "";

function receive(event) {
  const message = JSON.parse(event.data);
  const { charts, ...sections } = message.sections;
  heardAt = Date.now();
  problem = message.problem;
  serverSays(message.now);
  if (message.age_seconds !== null) dataAt = heardAt - message.age_seconds * 1000;
  replace(sections);
  if (charts) draw(charts);
  document.getElementById("history-late").hidden = !message.history_is_late;
  if (heardAt - answeredAt > ANSWER_MS) {
    answeredAt = heardAt;
    socket.send("seen");
  }
  showAge();
}

function connect() {
  heardAt = Date.now();
  socket = new WebSocket(`${location.origin.replace("http", "ws")}/live${location.search}`);
  socket.onmessage = receive;
  socket.onclose = reconnect;
}

function reconnect() {
  socket.onmessage = socket.onclose = null;
  socket.close();
  heardAt = Date.now();
  problem = "The server cannot be reached";
  // At random, so that a node that has just started does not meet every page at once.
  setTimeout(connect, RECONNECT_MS * (0.5 + Math.random()));
  // A refused socket does not say why. If the login has ended, reloading asks for it again.
  fetch("/api/incidents", { method: "HEAD" }).then(
    ({ status }) => {
      if (status === 401) location.reload();
      if (status === 503) problem = "Postgres cannot be reached";
    },
    () => {},
  );
}

function showAge() {
  const age = Date.now() - dataAt;
  const stale = age > STALE_MS;
  const warning = document.getElementById("stale");
  const text = `${problem || "No update has arrived"}. What is below is out of date.`;
  if (warning.textContent !== text) warning.textContent = text;
  warning.hidden = !stale;
  document.body.classList.toggle("stale", stale);
  const seconds = Math.max(1, Math.round(age / 1000));
  document.getElementById("liveness").textContent = `${stale ? "Stale" : "Live"}, ${seconds} s old`;
  // So that a tab in the background tells too.
  const status = document.querySelector("#status h1");
  document.title = `${stale ? "Out of date" : status.textContent.replace(/\.$/, "")} · Steadyline`;
}

draw(JSON.parse(document.getElementById("first-charts").textContent));
connect();
setInterval(() => {
  showAge();
  if (Date.now() - heardAt > SILENT_MS) reconnect();
}, 1000);
