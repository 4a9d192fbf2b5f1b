// Pages are rendered by the server. This only swaps parts of them for newer ones.
const byId = (id) => document.getElementById(id);
const shown = {};

async function refresh(url, id) {
  try {
    const response = await fetch(url);
    if (response.status === 403) throw new Error("Another monitor has taken this port.");
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    for (const name of ["condition", id]) {
      const [old, fresh] = [byId(name), page.getElementById(name)];
      if (!fresh || shown[name] === fresh.outerHTML) continue;
      shown[name] = fresh.outerHTML;
      old.replaceWith(fresh);
    }
  } catch {
    delete shown.condition;
    Object.assign(byId("condition").firstElementChild, { className: "pill", textContent: "monitor stopped" });
  }
}

async function follow() {
  // Text that is being selected must stay where it is.
  const began = performance.now();
  if (!document.hidden && getSelection().isCollapsed) await refresh(location.href, "live");
  const pauseMs = document.querySelector(".pill.running") ? 1000 : 4000;
  setTimeout(follow, Math.max(pauseMs, 10 * (performance.now() - began)));
}

let travelling = false;
async function travel() {
  // One request at a time, and always for where the slider is now.
  if (travelling) return;
  travelling = true;
  const slider = byId("slider");
  for (let seq; seq !== slider.value; ) {
    seq = slider.value;
    await refresh(`${seq}${location.search}`, "moment");
    history.replaceState(null, "", `${seq}${location.search}`);
    slider.max = byId("moment").dataset.last;
  }
  travelling = false;
}

document.addEventListener("click", async ({ target }) => {
  if (target.matches("[data-step]")) {
    byId("slider").stepUp(Number(target.dataset.step));
    travel();
  } else if (target.matches("[data-copy]")) {
    await navigator.clipboard.writeText(target.previousElementSibling.textContent);
    target.textContent = "Copied";
    setTimeout(() => (target.textContent = "Copy"), 1500);
  }
});
byId("slider")?.addEventListener("input", travel);
if (byId("live")) setTimeout(follow, 1000);
