// Asks what the rule in the form would have done, without saving it.

const PATIENCE_MS = 120000;
const button = document.getElementById("preview");
const output = document.getElementById("preview-answer");
output.style.flexBasis = "100%";

async function preview() {
  const body = new FormData(button.form);
  body.set("_preview", "1");
  let reply = await (await fetch(location.href, { method: "POST", body })).json();
  const deadline = Date.now() + PATIENCE_MS;
  while (reply.ask_again && Date.now() < deadline) {
    await new Promise((resolve) => setTimeout(resolve, 500));
    reply = await (await fetch(reply.ask_again)).json();
  }
  return reply.answer ?? "The worker has not answered. Check that it and beat are running.";
}

button.addEventListener("click", async () => {
  button.disabled = true;
  output.textContent = "Replaying the last 7 days…";
  output.textContent = await preview().catch(() => "The preview could not be fetched.");
  button.disabled = false;
});
// An answer is about the values that it was asked for.
button.form.addEventListener("input", () => button.disabled || (output.textContent = ""));
