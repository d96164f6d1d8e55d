// Keeps a double click from acting twice. If the page reloads between its two clicks, the second
// lands on the button of the next caller, who would be marked as done without having been rung.

const SETTLE_MS = 500;
const afterClick = new URLSearchParams(location.search).has("batch");
const shownAt = performance.now();

document.addEventListener("click", (event) => {
  const tooSoon = afterClick && event.detail > 0 && performance.now() - shownAt < SETTLE_MS;
  if (event.target.closest("#done button") && (event.detail > 1 || tooSoon)) event.preventDefault();
});
