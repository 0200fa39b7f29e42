// What keys and clicks do. The page moves on at once, and steps back if a decision is not saved.

import { allSent, ask, send, unsaved } from "./server.js";
import { KEYS, byId, drawChoices, drawNear, drawStage, drawSummary, labelsOf } from "./view.js";

const GRID = 24, AHEAD = 2, MOST_UNDONE = 200;
const remembered = JSON.parse(sessionStorage.getItem(location.pathname)) ?? {};
const page = {
  state: await ask("state"),
  queue: remembered.queue,
  history: remembered.history ?? [],
  isGrid: false,
  items: [],
  picked: new Set(),
  unticked: new Set(),
};

const shown = () => page.items.slice(0, page.isGrid ? GRID : 1);
const chosen = () => shown().filter((item) => !page.unticked.has(item.id));
const proposed = (item) => labelsOf(item) ?? item.answer;

function draw() {
  drawSummary(page, unsaved > 0, open);
  drawStage(page, shown(), toggle, zoom);
  drawChoices(page, chosen(), choose);
}

function complain(error) {
  Object.assign(byId("error"), { textContent: error?.message ?? "", hidden: !error });
}

// Word of a decision that was not saved stays until another one is.
const mention = (error) => void (byId("error").hidden && complain(error));

function moved() {
  const [item] = page.items;
  page.picked = new Set(item && !page.isGrid ? proposed(item) : []);
  page.unticked.clear();
  page.history = page.history.slice(-MOST_UNDONE);
  draw();
  setTimeout(() => item === page.items[0] && prepare(item), 30);
  if (page.items.length < 2 * GRID) refill();
}

async function prepare(item) {
  const { queue, history } = page;
  sessionStorage.setItem(location.pathname, JSON.stringify({ queue, history }));
  if (!item || page.isGrid) return;
  const near = await ask(`near/${item.id}`).catch(() => []);
  if (item !== page.items[0]) return;
  drawNear(near, zoom);
  for (const next of page.items.slice(1, 1 + AHEAD)) {
    new Image().src = `large/${next.id}`;
    if (next.has_map) new Image().src = `map/${next.id}`;
  }
}

async function refill() {
  if (page.isLoading) return;
  const visit = page.visit;
  page.isLoading = true;
  await allSent();
  const found = await ask(`queue/${page.queue}/${page.next}`).catch(mention);
  if (visit !== page.visit) return;
  const before = shown().length;
  const fresh = (found?.items ?? []).filter((item) => !visit.has(item.id));
  for (const item of fresh) visit.add(item.id);
  page.items.push(...fresh);
  Object.assign(page, { isLoading: false, next: found?.next ?? page.next });
  if (!before && fresh.length) moved();
  else if (!before || shown().length !== before) draw();
}

function open(queue) {
  Object.assign(page, { queue, items: [], next: 0, visit: new Set(), isLoading: false });
  byId("one").dataset.id = "";
  refill();
  moved();
}

function putBack(items) {
  const ids = new Set(items.map((item) => item.id));
  page.items = [...items, ...page.items.filter((item) => !ids.has(item.id))];
  moved();
}

function save(decisions, onFailure) {
  send(decisions).then(
    (state) => {
      const hasNewClass = state.classes.length !== page.state.classes.length;
      page.state = state;
      complain();
      if (hasNewClass) draw();
      else drawSummary(page, unsaved > 0, open);
    },
    (error) => {
      complain(new Error(`Not saved. ${error.message}`));
      onFailure();
    },
  );
}

// `labelsFor` gives a list, null to leave a photo out, or undefined to pass it over.
function decide(labelsFor) {
  const decisions = chosen().map((item) => ({ id: item.id, labels: labelsFor(item) }));
  const made = decisions.filter((decision) => decision.labels !== undefined);
  if (!made.length) return;
  const ids = new Set(made.map((decision) => decision.id));
  const step = { items: shown().filter((item) => ids.has(item.id)), isDecided: true };
  page.items = page.items.filter((item) => !ids.has(item.id));
  page.history.push(step);
  save(made, () => {
    page.history = page.history.filter((other) => other !== step);
    putBack(step.items);
  });
  // A grid's unticked photos stay for another label, and nothing joins them unseen.
  const left = page.items.filter((item) => page.unticked.has(item.id));
  moved();
  if (left.length) (left.forEach((item) => page.unticked.add(item.id)), draw());
}

function confirm() {
  const isEdited = page.state.multi_label && (!page.isGrid || page.picked.size);
  decide(isEdited ? () => [...page.picked] : proposed);
}

function choose(name) {
  if (!page.state.multi_label) return decide(() => [name]);
  if (!page.picked.delete(name)) page.picked.add(name);
  if (!page.state.classes.includes(name)) page.state.classes.push(name);
  draw();
}

function skip() {
  if (!page.items.length) return;
  page.history.push({ items: page.items.splice(0, shown().length) });
  moved();
}

function undo() {
  const step = page.history.pop();
  if (!step) return;
  const restored = step.items.map(({ id, decision }) => ({ id, ...decision }));
  if (step.isDecided) save(restored, () => (page.history.push(step), draw()));
  putBack(step.items);
}

function toggle(item) {
  if (!page.unticked.delete(item.id)) page.unticked.add(item.id);
  draw();
}

function zoom(item = page.items[0]) {
  if (!item) return;
  const image = Object.assign(new Image(), { src: `whole/${item.id}`, alt: item.path });
  image.onload = () => image.style.setProperty("--width", `${image.naturalWidth}px`);
  byId("zoom").replaceChildren(image);
  byId("zoom").showModal();
}

const ACTIONS = {
  confirm: [confirm, "Enter"],
  agree: [() => decide((item) => item.answer), "="],
  skip: [skip, " ", "ArrowRight"],
  drop: [() => decide(() => null), "Delete", "-"],
  undo: [undo, "Backspace", "ArrowLeft"],
  view: [() => ((page.isGrid = !page.isGrid), moved()), ","],
  "zoom-in": [() => zoom(), "+"],
};
const actionOf = new Map([["/", () => byId("name").focus()]]);
for (const [id, [action, ...keys]] of Object.entries(ACTIONS)) {
  byId(id).onclick = action;
  for (const key of keys) actionOf.set(key, action);
}

addEventListener("keydown", (event) => {
  if (byId("zoom").open) return event.key === "+" && byId("zoom").close();
  if (event.target === byId("name")) return event.key === "Escape" && byId("name").blur();
  const isOnAControl = event.target.matches("button:focus-visible, a:focus-visible");
  if (isOnAControl && ["Enter", " "].includes(event.key)) return;
  const isModified = event.ctrlKey || event.metaKey || event.altKey;
  const name = event.key.length === 1 && page.state.classes[KEYS.indexOf(event.key)];
  const plain = actionOf.get(event.key) ?? (name && (() => choose(name)));
  const action = isModified ? event.key === "z" && undo : plain;
  if (!action) return;
  event.preventDefault();
  if (!event.repeat || action === skip) action(); // a held key must not label photos unseen
});
// After a click the keys are the page's again, and not that button's.
addEventListener("click", (event) => event.detail && event.target.closest("button")?.blur());

byId("zoom").onclick = () => byId("zoom").close();
byId("zoom").onclose = () => document.activeElement.blur();
byId("name").oninput = draw;
byId("naming").onsubmit = (event) => {
  event.preventDefault();
  const typed = byId("name").value.trim();
  const fitting = page.state.classes.filter((name) => name.toLowerCase().includes(typed.toLowerCase()));
  const exact = fitting.find((name) => name.toLowerCase() === typed.toLowerCase());
  const likely = exact ?? (fitting.length === 1 ? fitting[0] : undefined);
  if (!typed || !chosen().length) return;
  const name = exact ?? (likely && window.confirm(`Use “${likely}”?`) ? likely : undefined);
  if (!name && !window.confirm(`Add the class “${typed}”?`)) return;
  byId("name").value = "";
  byId("name").blur();
  choose(name ?? typed);
};

// The new photos' queue fills in the background, and another tab may decide too.
async function follow() {
  const wasBusy = page.state.activity;
  if (!document.hidden && !unsaved) {
    const state = await ask("state").catch(mention);
    if (state && !unsaved) page.state = { ...state, classes: [...new Set([...page.state.classes, ...state.classes])] };
    drawSummary(page, unsaved > 0, open);
    if (!page.items.length) refill();
    else if (wasBusy && !page.state.activity) prepare(page.items[0]);
  }
  setTimeout(follow, page.state.activity ? 500 : 5000);
}

const hasWork = (name) => page.state.queues[name].done < page.state.queues[name].size;
open(page.queue ?? ["wrong", "alike"].find(hasWork) ?? "new");
setTimeout(follow, 500);
