// Drawing the page. Every name goes in as text, never as markup.

export const KEYS = "1234567890abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
const FEW_CLASSES = 12;
const QUEUES = {
  wrong: ["Likely wrong", "Models that never saw these photos doubt their labels."],
  alike: ["Look-alikes", "These look alike, and their labels differ."],
  new: ["New photos", "The model is unsure of these, and they differ from each other."],
  test: ["Test", "These score the model, so it has no say here."],
  decided: ["Decided", "The latest come first."],
};

export const byId = (id) => document.getElementById(id);
export const labelsOf = (item) => (item.decision ? item.decision.labels : item.labels);

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const spoken = (labels) => (labels === null ? "left out" : labels.join(", ") || "nothing");
const percent = (chance) => `${Math.round(100 * chance)}%`;
const thumbnail = (item) => element("img", { src: `small/${item.id}`, alt: "" });

export function drawSummary({ state, queue }, isSaving, open) {
  document.title = byId("run").textContent = `Review of ${state.run}`;
  const tabs = Object.entries(QUEUES).map(([name, [title]]) => {
    const { done, size } = state.queues[name];
    const counts = (name === "decided" ? [size] : [done, size]).map((n) => n.toLocaleString());
    const properties = { id: `queue-${name}`, ariaPressed: name === queue, onclick: () => open(name) };
    return element("button", properties, `${title} `, element("small", {}, counts.join(" of ")));
  });
  const current = [...byId("queues").children];
  const differs = (tab, at) => tab.outerHTML !== current[at]?.outerHTML;
  if (tabs.some(differs)) byId("queues").replaceChildren(...tabs);
  const { done, size } = state.queues[queue];
  Object.assign(byId("progress"), { max: size || 1, value: done });
  byId("about").textContent = QUEUES[queue][1];
  byId("activity").textContent = state.activity && `${state.activity}…`;
  const saved = `Saved: ${state.queues.decided.size} decided, ${state.changed} to change.`;
  byId("saved").textContent = isSaving ? "Saving…" : saved;
  byId("command").textContent = state.command;
}

export function drawStage(page, shown, toggle, zoom) {
  const [item] = shown;
  byId("one").hidden = page.isGrid || !item;
  byId("grid").hidden = !page.isGrid || !item;
  byId("empty").hidden = Boolean(item);
  const isAsked = page.queue !== "new" || page.state.queues.new.size || page.state.activity;
  const end = isAsked ? "Nothing is waiting here." : "Name new photos: imgcls review RUN PHOTOS";
  byId("empty").textContent = page.isLoading ? "Loading…" : end;
  if (page.isGrid) {
    const tiles = shown.map((one) => {
      const own = one.labels || one.decision ? spoken(labelsOf(one)) : "";
      const said = one.answer ? `Model: ${spoken(one.answer)}` : "";
      const properties = { ariaPressed: !page.unticked.has(one.id), title: one.path };
      properties.onclick = () => toggle(one);
      properties.oncontextmenu = (event) => (event.preventDefault(), zoom(one));
      return element("button", properties, thumbnail(one), element("b", {}, own), said);
    });
    byId("grid").replaceChildren(...tiles);
  } else if (item && byId("one").dataset.id !== item.id) {
    byId("one").dataset.id = item.id;
    // New elements, or the last photo would stay in view under this one's label.
    for (const [id, kind] of [["photo", "large"], ["map", "map"]]) {
      const image = element("img", { id, alt: byId(id).alt, hidden: id === "map" && !item.has_map });
      if (!image.hidden) image.src = `${kind}/${item.id}`;
      byId(id).replaceWith(image);
    }
    byId("path").textContent = item.path;
    byId("near").replaceChildren();
  }
}

export function drawNear(items, zoom) {
  const figures = items.map((one) => {
    const properties = { className: "bare", title: one.path, onclick: () => zoom(one) };
    const caption = element("figcaption", {}, spoken(labelsOf(one)));
    return element("figure", {}, element("button", properties, thumbnail(one)), caption);
  });
  const heading = element("p", { className: "muted" }, "Labelled photos like it");
  byId("near").replaceChildren(...(items.length ? [heading, ...figures] : []));
}

export function drawChoices(page, chosen, choose) {
  const { classes, multi_label: several } = page.state;
  const item = page.isGrid ? undefined : chosen[0];
  const chances = new Map(item?.opinion);
  const facts = page.isGrid ? [`${chosen.length} ticked. A click unticks one; a right click zooms.`] : [];
  if (item) facts.push(item.labels || item.decision ? `Label: ${spoken(labelsOf(item))}` : "No label yet");
  if (item?.answer) facts.push(`Model: ${spoken(item.answer)}`);
  byId("facts").replaceChildren(...facts.map((fact) => element("p", {}, fact)));

  const sought = byId("name").value.trim().toLowerCase();
  const listed = classes.filter((name) => name.toLowerCase().includes(sought));
  const rank = (name) => page.picked.has(name) + (chances.get(name) ?? -1);
  if (classes.length > FEW_CLASSES) listed.sort((a, b) => rank(b) - rank(a));
  const buttons = listed.map((name) => {
    const key = KEYS[classes.indexOf(name)];
    const chance = chances.has(name) ? ` ${percent(chances.get(name))}` : "";
    const properties = { ariaPressed: page.picked.has(name), disabled: !chosen.length };
    properties.onclick = () => choose(name);
    const parts = [key ? element("kbd", {}, key) : "", ` ${name}`, element("small", {}, chance)];
    return element("button", properties, ...parts);
  });
  byId("classes").replaceChildren(...buttons);

  const isNew = chosen.some((one) => !labelsOf(one));
  const keeps = isNew ? "Accept" : page.isGrid ? "Keep labels" : "Keep label";
  byId("confirm").lastChild.textContent = several && (item || page.picked.size) ? "Save" : keeps;
  byId("view").lastChild.textContent = page.isGrid ? "One by one" : "Grid";
  byId("confirm").disabled = byId("drop").disabled = !chosen.length;
  byId("agree").disabled = !chosen.some((one) => one.answer);
  byId("undo").disabled = !page.history.length;
}
