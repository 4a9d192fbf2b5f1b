// The server renders every page. This asks for it again, and Idiomorph changes only the nodes that differ,
// so the focus, a selection and the scroll position stay.
const byId = (id) => document.getElementById(id);
const LATE_MS = 4000;
const GIVE_UP_MS = 30000;
const LONGEST_PAUSE_MS = 10000;

// The reader's own doing: an opened section, a button that says "Copied", and selected output.
const callbacks = {
  beforeAttributeUpdated: (name) => name !== "open",
  beforeNodeMorphed: (node) =>
    !(node.matches?.("[data-copy]") || (node.matches?.("#live pre") && holdsSelection(node))),
};

function holdsSelection(node) {
  const selection = getSelection();
  return !selection.isCollapsed && selection.containsNode(node, true);
}

function outOfDate(why, remedy) {
  Object.assign(byId("condition").firstElementChild, { className: "pill", textContent: why });
  const alert = Object.assign(document.createElement("section"), { className: "alert lost" });
  alert.textContent = `This page may be out of date. ${remedy}`;
  byId("notice").replaceChildren(alert);
}

// Brings the top of the page, and any other regions, up to date from `url`. Returns whether it could.
async function update(url, ...regions) {
  const waiting = () => outOfDate("monitor not answering", "It goes on as soon as “eventflow ui” answers.");
  const late = setTimeout(waiting, LATE_MS);
  try {
    const response = await fetch(url, { signal: AbortSignal.timeout(GIVE_UP_MS) });
    if (response.status === 403) throw new Error("Another monitor has taken this port.");
    if (!response.ok) {
      outOfDate("monitor failed", "Load it again to see the error.");
      return false;
    }
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    for (const id of ["condition", "notice", ...regions]) {
      const [old, fresh] = [byId(id), page.getElementById(id)];
      // Between press and release, a link must stay under the pointer.
      const pressed = id === "live" && old.matches(":active");
      if (!pressed && !old.isEqualNode(fresh)) Idiomorph.morph(old, fresh, { callbacks });
    }
    byId("slider")?.setAttribute("max", byId("condition").dataset.last);
    return true;
  } catch (error) {
    if (error.name !== "TimeoutError") {
      outOfDate("monitor stopped", "Start “eventflow ui” again, and open the address that it prints.");
    }
    return false;
  } finally {
    clearTimeout(late);
  }
}

const isRunning = () => byId("condition").querySelector(".running") !== null;
const version = () => byId("condition").outerHTML;
let liveVersion = version(); // The state of the run that the live region shows.

// A halted run seldom changes, so only its pulse is asked for until it does.
async function catchUp() {
  const live = byId("live");
  if (!(live && isRunning()) && !(await update(byId("condition").dataset.pulse))) return;
  if (live && (isRunning() || version() !== liveVersion)) {
    if ((await update(location.href, "live")) && !live.matches(":active")) liveVersion = version();
  }
}

// A slow page waits ten times its own time. One slow answer is only a stall, so the quicker of two counts.
async function follow(previousMs = 0) {
  const began = performance.now();
  if (!document.hidden) await catchUp();
  const tookMs = performance.now() - began;
  const restMs = tookMs < LATE_MS ? 10 * Math.min(tookMs, previousMs) : 0;
  setTimeout(follow, Math.min(Math.max(restMs, 1000), LONGEST_PAUSE_MS), tookMs);
}

// One journey at a time, so that each press of a button starts where the one before it arrived.
let journeys = Promise.resolve();

async function travel(jump) {
  const slider = byId("slider");
  const shown = () => byId("moment").dataset.seq;
  const from = slider.value;
  if (!jump && from === shown()) return;
  const query = new URLSearchParams(location.search);
  if (jump) query.set("jump", jump);
  const arrived = await update(`${from}?${query}`, "moment");
  if (!arrived || slider.value === from) slider.value = shown();
  history.replaceState(null, "", `${shown()}${location.search}`);
}

async function copy(button) {
  await navigator.clipboard.writeText(button.previousElementSibling.textContent);
  button.textContent = "Copied";
  setTimeout(() => (button.textContent = "Copy"), 1500);
}

document.addEventListener("click", ({ target }) => {
  if (target.matches("[data-jump]")) journeys = journeys.then(() => travel(target.dataset.jump));
  if (target.matches("[data-copy]")) copy(target);
});
byId("slider")?.addEventListener("input", () => (journeys = journeys.then(() => travel())));
setTimeout(follow, 1000);
