// Replaces sections of a page without losing the user's focus or a click in progress.

import { showTimes } from "./times.js";

const shown = {};
const waiting = new Map();
let pressed = false;

function flush() {
  for (const [id, html] of waiting) {
    const section = document.getElementById(id);
    // A link that is replaced between press and release is never clicked.
    if (pressed && section.matches(":hover")) continue;
    const links = () => [...section.querySelectorAll("a")];
    const [index, href] = [links().indexOf(document.activeElement), document.activeElement.href];
    section.innerHTML = shown[id] = html;
    waiting.delete(id);
    if (index >= 0) (links().find((link) => link.href === href) ?? links()[index])?.focus({ preventScroll: true });
  }
  showTimes();
}

export function replace(sections) {
  for (const [id, html] of Object.entries(sections)) {
    // A release newer than this page may send a section that the page has no place for.
    if (shown[id] === html || !document.getElementById(id)) waiting.delete(id);
    else waiting.set(id, html);
  }
  flush();
}

addEventListener("pointerdown", () => (pressed = true));
for (const name of ["pointerup", "pointercancel", "contextmenu"]) addEventListener(name, () => (pressed = false));
