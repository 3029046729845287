"use strict";
// Sorts, filters and opens the table's kernels. Each is a tbody: its row, and its details.
document.documentElement.classList.add("js");

const byId = (id) => document.getElementById(id);
const table = byId("table");
const view = {
  // In the report's order, worst first.
  kernels: [...table.tBodies],
  sort: null,
  direction: 1,
  risks: new Set(),
  // A live page sets this, to fetch what it was not sent.
  fetchDetails: null,
};
const TEXT_KEYS = ["name", "verdict", "seen"];
const LARGEST_FIRST = ["error", "failed", "evidence", "rounding", "ratio", "elements"];
// Printing opens every kernel that the filter shows, if they are no more than this.
const MAX_PRINTED = 50;
const collator = new Intl.Collator("en", { numeric: true });
const haystacks = new WeakMap();

const namesOf = (kernel) => [kernel.id, ...kernel.dataset.aliases.split(" ")].filter(Boolean);
const cellOf = (kernel) => kernel.rows[1].cells[0];
const toggleOf = (kernel) => kernel.rows[0].querySelector("button");
const isOpen = (kernel) => kernel.classList.contains("open");

function kernelNamed(name) {
  return (
    view.kernels.find((kernel) => kernel.id === name) ||
    view.kernels.find((kernel) => namesOf(kernel).includes(name))
  );
}

function setOpen(kernel, open) {
  const cell = cellOf(kernel);
  const waiting = cell.querySelector(":scope > noscript:not([data-link])");
  // This is the template's own output, in which all text is escaped already.
  if (open && waiting) cell.innerHTML = waiting.textContent;
  kernel.classList.toggle("open", open);
  toggleOf(kernel).setAttribute("aria-expanded", open);
  if (open && view.fetchDetails) view.fetchDetails(kernel);
}

function keyOf(kernel, name) {
  if (name === "name") return toggleOf(kernel).textContent;
  if (name === "seen") return kernel.rows[0].querySelector(".seen").textContent;
  return TEXT_KEYS.includes(name) ? kernel.dataset[name] : parseFloat(kernel.dataset[name]);
}

function sorted() {
  if (!view.sort) return view.kernels;
  const compare = TEXT_KEYS.includes(view.sort)
    ? (a, b) => view.direction * collator.compare(a, b)
    : (a, b) => isNaN(a) - isNaN(b) || view.direction * (a - b) || 0;
  return view.kernels
    .map((kernel) => [keyOf(kernel, view.sort), kernel])
    .sort((a, b) => compare(a[0], b[0]))
    .map((pair) => pair[1]);
}

// Moves only what is out of place, as a move takes away the focus and any selection.
function arrange() {
  let next = table.tHead.nextElementSibling;
  for (const kernel of sorted()) {
    if (kernel === next) next = next.nextElementSibling;
    else table.insertBefore(kernel, next);
  }
}

// A first click sorts, a second reverses, and a third goes back to the worst first.
function sortBy(name) {
  const natural = LARGEST_FIRST.includes(name) ? -1 : 1;
  if (view.sort !== name) Object.assign(view, { sort: name, direction: natural });
  else if (view.direction === natural) view.direction = -natural;
  else view.sort = null;
  for (const cell of table.tHead.rows[0].cells) {
    if (cell.firstElementChild.dataset.sort !== view.sort) cell.removeAttribute("aria-sort");
    else cell.setAttribute("aria-sort", view.direction > 0 ? "ascending" : "descending");
  }
  arrange();
}

const plain = (text) => text.toLowerCase().replaceAll("_", " ");

function haystackOf(kernel) {
  if (!haystacks.has(kernel)) {
    const texts = [kernel.rows[0].textContent, kernel.dataset.find, ...namesOf(kernel)];
    haystacks.set(kernel, plain(texts.join(" ")));
  }
  return haystacks.get(kernel);
}

function filter() {
  const words = byId("find").value.split(/\s+/).map(plain);
  let shown = 0;
  for (const kernel of view.kernels) {
    const fits =
      (!view.risks.size || [...view.risks].some((risk) => kernel.classList.contains(risk))) &&
      words.every((word) => !word || haystackOf(kernel).includes(word));
    if (kernel.hidden === fits) kernel.hidden = !fits;
    shown += fits;
  }
  for (const chip of document.querySelectorAll(".chips button")) {
    chip.setAttribute("aria-pressed", view.risks.has(chip.dataset.risk));
  }
  const [some, all] = [shown, view.kernels.length].map((n) => n.toLocaleString("en"));
  const told = some === all ? `${all} in all` : `${some} of ${all}`;
  if (byId("shown").textContent !== told) byId("shown").textContent = told;
  byId("nothing").hidden = shown > 0;
}

// Goes to the kernel that the address names, by its id or by one that it used to have.
function followLink() {
  const name = location.hash.slice(1);
  const kernel = name && kernelNamed(name);
  byId("absent").hidden = Boolean(!name || kernel || byId(name));
  byId("absent").textContent = `This report holds no kernel ${name}.`;
  table.querySelector(".linked")?.classList.remove("linked");
  if (!kernel) return;
  if (kernel.hidden) {
    byId("find").value = "";
    view.risks.clear();
    filter();
  }
  setOpen(kernel, true);
  kernel.classList.add("linked");
  toggleOf(kernel).focus({ preventScroll: true });
  kernel.scrollIntoView();
}

async function toClipboard(text) {
  try {
    await navigator.clipboard.writeText(text);
    return true;
  } catch {
    // A page that is served over plain HTTP has no navigator.clipboard.
    const put = (event) => {
      event.clipboardData.setData("text/plain", text);
      event.preventDefault();
    };
    document.addEventListener("copy", put);
    const done = document.execCommand("copy");
    document.removeEventListener("copy", put);
    return done;
  }
}

async function copy(button) {
  const list = button.dataset.copy && button.closest("section").querySelector(button.dataset.copy);
  const parts = list ? [...list.children] : [button.previousElementSibling];
  const done = await toClipboard(parts.map((part) => part.textContent).join("\n"));
  byId("said").textContent = done ? "Copied" : "The browser did not allow copying";
  if (!done || button.classList.contains("done")) return;
  const label = button.textContent;
  button.classList.add("done");
  button.textContent = label && "Copied";
  setTimeout(() => {
    button.classList.remove("done");
    button.textContent = label;
    byId("said").textContent = "";
  }, 1500);
}

document.addEventListener("click", ({ target }) => {
  const button = target.closest("button");
  const row = target.closest(".row");
  if (button?.classList.contains("copy")) copy(button);
  else if (button?.dataset.sort) sortBy(button.dataset.sort);
  else if (button?.dataset.risk) {
    if (!view.risks.delete(button.dataset.risk)) view.risks.add(button.dataset.risk);
    filter();
  } else if (row && (button || getSelection().isCollapsed)) {
    setOpen(row.parentElement, !isOpen(row.parentElement));
  } else if (location.hash && target.closest("a")?.getAttribute("href") === location.hash) {
    followLink();
  }
});

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key === "/" && event.target !== byId("find") && !byId("tools").hidden) {
    event.preventDefault();
    byId("find").focus();
  }
  const step = { ArrowDown: "nextElementSibling", ArrowUp: "previousElementSibling" }[event.key];
  let kernel = step && event.target.closest(".row")?.parentElement;
  do kernel = kernel?.[step];
  while (kernel?.hidden);
  if (kernel?.tagName === "TBODY" && !isOpen(event.target.closest("tbody"))) {
    event.preventDefault();
    toggleOf(kernel).focus();
  }
});

addEventListener("beforeprint", () => {
  const shown = view.kernels.filter((kernel) => !kernel.hidden);
  const opensAll = shown.length <= MAX_PRINTED && !view.fetchDetails;
  const closed = opensAll ? shown.filter((kernel) => !isOpen(kernel)) : [];
  closed.forEach((kernel) => setOpen(kernel, true));
  const folds = [...document.querySelectorAll("details:not([open], [data-key=reproducer])")];
  folds.forEach((fold) => (fold.open = true));
  const restore = () => {
    closed.forEach((kernel) => setOpen(kernel, false));
    folds.forEach((fold) => (fold.open = false));
  };
  addEventListener("afterprint", restore, { once: true });
});

byId("find").addEventListener("input", filter);
addEventListener("hashchange", followLink);
filter();
followLink();
