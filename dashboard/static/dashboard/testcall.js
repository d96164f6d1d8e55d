// Refreshes a test call's page until the call has a result.

import { replace } from "./sections.js";

const REFRESH_MS = 1000;

while (document.querySelector("[data-live]")) {
  await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
  if (document.hidden) continue;
  const response = await fetch(location.href, { signal: AbortSignal.timeout(5000) }).catch(() => null);
  if (response?.redirected || response?.status === 404) {
    location.reload();
    break;
  }
  const html = response?.ok && (await response.text().catch(() => null));
  document.getElementById("stale").hidden = Boolean(html);
  if (html) replace({ progress: new DOMParser().parseFromString(html, "text/html").getElementById("progress").innerHTML });
}
