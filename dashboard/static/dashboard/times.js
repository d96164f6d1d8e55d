// Shows each <time> in the viewer's zone, and keeps ages counting.

function show(element) {
  const at = new Date(element.dateTime);
  if ("age" in element.dataset) {
    const seconds = Math.max(0, Math.floor((Date.now() - at) / 1000));
    return `${Math.floor(seconds / 60)}:${String(seconds % 60).padStart(2, "0")}`;
  }
  const today = at.toDateString() === new Date().toDateString();
  return today ? at.toLocaleTimeString() : at.toLocaleString();
}

export function showTimes() {
  for (const element of document.querySelectorAll("time")) {
    const text = show(element);
    if (element.textContent !== text) element.textContent = text;
  }
}

showTimes();
setInterval(showTimes, 1000);
