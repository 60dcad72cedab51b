"use strict";
const all = (selector) => [...document.querySelectorAll(selector)];
const [links, shown, zoom, find, view] = ["links", "shown", "zoom", "find", "view"].map((id) => document.getElementById(id));
const boxes = all("svg [data-field]");
const parts = all("[data-ends]");
const panels = all("[data-about]");
const names = boxes.map((box) => box.querySelector("title").textContent);
const DIRECTIONS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
let chosen = null;

function show(field = chosen) {
  const near = new Set([field]);
  for (const part of parts) {
    const ends = part.dataset.ends.split(" ");
    const touches = ends.includes(field);
    if (touches) ends.forEach((end) => near.add(end));
    part.classList.toggle("near", touches);
    part.classList.toggle("minor", !touches && Number(part.dataset.rank) >= links.valueAsNumber);
    part.classList.toggle("dim", field !== null && !touches);
  }
  const sought = find.value.trim().toLowerCase();
  for (const box of boxes) {
    const name = names[box.dataset.field].toLowerCase();
    box.classList.toggle("dim", field === null ? !name.includes(sought) : !near.has(box.dataset.field));
    box.classList.toggle("chosen", box.dataset.field === chosen);
    box.setAttribute("aria-pressed", box.dataset.field === chosen);
  }
  for (const panel of panels) {
    panel.hidden = field === null ? !panel.classList.contains("label") : panel.dataset.about !== field;
  }
  shown.value = `${links.value} of ${links.max}`;
  view.style.setProperty("--zoom", zoom.value);
}

// The picture is one stop for Tab, so that the panel is the next.
function makeStop(stop) {
  for (const box of boxes) box.tabIndex = box === stop ? 0 : -1;
}

function choose(field) {
  chosen = field;
  if (field !== null) {
    makeStop(boxes[field]);
    boxes[field].scrollIntoView({ block: "nearest", inline: "nearest" });
  }
  show();
}

function centre(box) {
  const { x, y, width, height } = box.getBoundingClientRect();
  return [x + width / 2, y + height / 2];
}

function least(items, cost) {
  const costs = items.map(cost);
  const best = Math.min(...costs);
  return best < Infinity ? costs.indexOf(best) : null;
}

function neighbour(box, [right, down]) {
  const [x, y] = centre(box);
  const place = least(boxes.map(centre), ([otherX, otherY]) => {
    const along = (otherX - x) * right + (otherY - y) * down;
    return along > 1 ? along + 2 * Math.abs((otherX - x) * down - (otherY - y) * right) : Infinity;
  });
  return boxes[place] ?? box;
}

// The name itself, else one that ends a dotted name, else the shortest that begins with it or holds it.
function bestMatch(sought) {
  const lower = sought.toLowerCase();
  const place = least(names, (name) => {
    const own = name.toLowerCase();
    const rank = [name === sought, own === lower, own.endsWith(`.${lower}`), own.startsWith(lower), own.includes(lower)].indexOf(true);
    return rank < 0 ? Infinity : 1000 * rank + name.length;
  });
  return sought && place !== null ? String(place) : null;
}

for (const box of boxes) {
  box.setAttribute("role", "button");
  box.addEventListener("mouseenter", () => show(chosen ?? box.dataset.field));
  box.addEventListener("mouseleave", () => show());
  box.addEventListener("keydown", (event) => {
    if (event.key in DIRECTIONS) {
      const next = neighbour(box, DIRECTIONS[event.key]);
      makeStop(next);
      next.focus();
    } else if (event.key === "Enter" || event.key === " ") {
      choose(box.dataset.field);
    } else return;
    event.preventDefault();
  });
}
document.addEventListener("click", ({ target }) => {
  const field = target.closest("[data-field]")?.dataset.field ?? null;
  if (field !== null || view.contains(target)) choose(field === chosen ? null : field);
  // A button is hidden with its panel, and the focus would be lost.
  if (field !== null && target.matches("button")) boxes[field].focus();
});
document.addEventListener("keydown", (event) => event.key === "Escape" && choose(null));
document.addEventListener("input", ({ target }) => (target === find ? choose(null) : show()));
document.addEventListener("submit", (event) => {
  event.preventDefault();
  choose(bestMatch(find.value.trim()));
});

const first = boxes.find((box) => box.classList.contains("label")) ?? boxes[0];
makeStop(first);
show();
if (first) view.scrollBy(...centre(first).map((place, axis) => place - centre(view)[axis]));
