// Keeps the overview current, and says so when it cannot.

import { showTimes } from "./times.js";

const STALE_MS = 6000;
// A socket can die without closing, and then it is only silent.
const SILENT_MS = 15000;
const RECONNECT_MS = 1500;

const shown = {};
let socket;
let dataAt = Date.now();
let heardAt = Date.now();
let problem = "";

function replace(id, html) {
  if (shown[id] === html) return;
  shown[id] = html;
  const section = document.getElementById(id);
  const focused = section.contains(document.activeElement) && document.activeElement.href;
  section.innerHTML = html;
  [...section.querySelectorAll("a")].find((link) => link.href === focused)?.focus();
}

function receive(event) {
  const message = JSON.parse(event.data);
  heardAt = Date.now();
  problem = message.problem ?? "";
  if (message.sections) {
    dataAt = heardAt;
    Object.entries(message.sections).forEach(([id, html]) => replace(id, html));
    showTimes();
  }
  socket.send("seen");
  showAge();
}

function connect() {
  heardAt = Date.now();
  socket = new WebSocket(`${location.origin.replace("http", "ws")}/live`);
  socket.onmessage = receive;
  socket.onclose = reconnect;
}

function reconnect() {
  socket.onmessage = socket.onclose = null;
  socket.close();
  heardAt = Date.now();
  problem = "The server cannot be reached";
  setTimeout(connect, RECONNECT_MS);
  // A refused socket does not say why. If the login has ended, reloading asks for it again.
  fetch("/api/incidents", { method: "HEAD" }).then(
    (response) => response.status === 401 && location.reload(),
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
  document.getElementById("liveness").textContent = stale ? `${Math.round(age / 1000)} s old` : "Live";
}

connect();
setInterval(() => {
  showAge();
  if (Date.now() - heardAt > SILENT_MS) reconnect();
}, 1000);
