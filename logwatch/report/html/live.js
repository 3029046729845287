// Keeps a watcher's page current. What has not changed stays as the reader has left it.
const POLL_MS = 2000;
const PATIENCE_MS = 20000;
const regions = new Map(
  [...document.querySelectorAll("[data-region]")].map((one) => [one.id, one.innerHTML]),
);
// The kernels whose details are current, or are on their way.
const current = new WeakSet(view.kernels.filter((kernel) => kernel.querySelector("article")));
let version = null;
let heardAt = new Date();

async function ask(query, headers = {}) {
  const options = { headers, cache: "no-store", signal: AbortSignal.timeout(PATIENCE_MS) };
  const reply = await fetch(`${location.pathname}?${query}`, options);
  if (!reply.ok && reply.status !== 304) throw new Error(`status ${reply.status}`);
  const text = await reply.text();
  const page = reply.ok ? new DOMParser().parseFromString(text, "text/html") : null;
  if (page && !page.getElementById("table")) throw new Error("not a report");
  return { page, headers: reply.headers };
}

// Runs a change, and then puts the reader's place back where it was in the window.
function steadily(change) {
  const parts = [...table.tBodies, byId("rest")];
  const anchor = scrollY > 0 && parts.find((one) => one.getBoundingClientRect().bottom > 40);
  const top = anchor && anchor.getBoundingClientRect().top;
  const focused = document.activeElement;
  change();
  const now = anchor && (byId(anchor.id) || kernelNamed(anchor.id));
  if (now && !now.hidden) scrollBy(0, now.getBoundingClientRect().top - top);
  if (focused.isConnected && focused !== document.activeElement) {
    focused.focus({ preventScroll: true });
  }
}

// Replaces an element's contents, keeping which parts are folded, scrolled and focused.
function refill(element, source) {
  const folds = () => [...element.querySelectorAll("details")];
  const stops = () => [...element.querySelectorAll("a, button, summary, [tabindex]")];
  const open = new Map(folds().map((fold) => [fold.dataset.key, fold.open]));
  const active = document.activeElement;
  const before = stops().map((one) => [one.scrollLeft, one.scrollTop, one === active]);
  element.replaceChildren(...source.childNodes);
  folds().forEach((fold) => (fold.open = open.get(fold.dataset.key) ?? fold.open));
  stops().forEach((one, number) => {
    const [left, top, focused] = before[number] || [];
    if (left || top) one.scrollTo(left, top);
    if (focused) one.focus({ preventScroll: true });
  });
}

function tell(kernel, text) {
  const note = Object.assign(document.createElement("p"), { className: "waiting" });
  note.textContent = text;
  if (!kernel.querySelector("article")) cellOf(kernel).replaceChildren(note);
}

view.fetchDetails = async (kernel) => {
  if (current.has(kernel)) return;
  current.add(kernel);
  tell(kernel, "Loading...");
  const query = new URLSearchParams(location.search);
  query.set("kernel", kernel.id);
  try {
    const { page } = await ask(query);
    const fresh = [...page.getElementById("table").tBodies].find((one) =>
      namesOf(one).includes(kernel.id),
    );
    steadily(() => refill(cellOf(kernel), cellOf(fresh)));
  } catch {
    current.delete(kernel);
    tell(kernel, "The watcher did not send the details. They will be asked for again.");
  }
};

// A kernel that has changed takes over from those that it was, under any of their ids.
function renewed(fresh, old) {
  const same = old.get(fresh.id);
  if (same?.dataset.sum === fresh.dataset.sum) return same;
  const earlier = namesOf(fresh).map((name) => old.get(name)).filter(Boolean);
  const open = earlier.find(isOpen);
  const wasFocused = earlier.some((one) => toggleOf(one) === document.activeElement);
  const kernel = open || earlier[0];
  if (!kernel) {
    if (fresh.querySelector("article")) current.add(fresh);
    return document.adoptNode(fresh);
  }
  // The element stays, and with it the details that are being read, until the new ones come.
  old.delete(kernel.id);
  const linked = kernel.classList.contains("linked");
  for (const { name, value } of fresh.attributes) kernel.setAttribute(name, value);
  kernel.classList.toggle("linked", linked);
  kernel.rows[0].replaceWith(fresh.rows[0]);
  haystacks.delete(kernel);
  current.delete(kernel);
  setOpen(kernel, Boolean(open));
  if (wasFocused) toggleOf(kernel).focus({ preventScroll: true });
  return kernel;
}

function update(page) {
  document.title = page.title;
  for (const [id, html] of regions) {
    const fresh = page.getElementById(id);
    regions.set(id, fresh.innerHTML);
    if (fresh.innerHTML !== html) refill(byId(id), fresh);
  }
  const before = view.kernels;
  const old = new Map(before.map((kernel) => [kernel.id, kernel]));
  view.kernels = [...page.getElementById("table").tBodies].map((fresh) => renewed(fresh, old));
  const kept = new Set(view.kernels);
  before.filter((kernel) => !kept.has(kernel)).forEach((kernel) => kernel.remove());
  byId("kernels").hidden = !kept.size;
  byId("tools").hidden = kept.size < 2 && !byId("find").value && !view.risks.size;
  arrange();
  filter();
}

function showState(word, trouble) {
  Object.assign(byId("pulse"), { hidden: false, textContent: word });
  byId("pulse").classList.toggle("lost", Boolean(trouble));
  byId("outage").hidden = !trouble;
  if (byId("outage").textContent !== trouble) byId("outage").textContent = trouble;
}

// An all-clear holds only while the watcher vouches for it. Its next answer puts the headline back.
function withdrawAllClear() {
  const answer = document.querySelector(".answer.no");
  if (!answer) return;
  const headline = "At risk: unknown. The watcher does not answer.";
  answer.classList.replace("no", "unknown");
  answer.querySelector("h1").textContent = headline;
  document.title = `${headline} | logwatch`;
  regions.set("answer", "");
  version = null;
}

async function poll() {
  try {
    if (document.hidden) return;
    const { page, headers } = await ask(
      location.search.slice(1),
      version ? { "If-None-Match": version } : {},
    );
    heardAt = new Date();
    if (page) steadily(() => update(page));
    version = headers.get("ETag");
    if (!byId("absent").hidden) followLink();
    view.kernels.filter(isOpen).forEach(view.fetchDetails);
    if (!headers.has("X-Logwatch-Stalled")) showState("Live", "");
    else showState("Stalled", "The watcher has stopped reading, so this may be out of date.");
  } catch {
    const since = heardAt.toLocaleString();
    showState("Offline", `The watcher does not answer. This is the report as of ${since}.`);
    withdrawAllClear();
  } finally {
    setTimeout(poll, POLL_MS);
  }
}

view.kernels.filter(isOpen).forEach(view.fetchDetails);
showState("Live", "");
setTimeout(poll, POLL_MS);
