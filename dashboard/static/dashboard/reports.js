// Offers the viewer's own time zone beside the deployment's, and prints.

const zones = document.querySelector("select[name=tz]");
const own = Intl.DateTimeFormat().resolvedOptions().timeZone;
if (![...zones.options].some((option) => option.value === own)) zones.add(new Option(own));

document.querySelector("#print")?.addEventListener("click", () => print());
