// Adds the last week's chart under a runbook. The chart needs Postgres and a login, and the
// runbook's text must wait for neither.

import { showTimes } from "./times.js";

const response = await fetch("?chart").catch(() => null);
if (response?.status === 200) {
  document.getElementById("week").innerHTML = await response.text();
  showTimes();
}
