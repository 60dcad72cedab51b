"use strict";
const all = (selector) => [...document.querySelectorAll(selector)];
const [links, shown, zoom, find, view] = ["links", "shown", "zoom", "find", "view"].map((id) => document.getElementById(id));
const boxes = all("svg [data-field]");
const parts = all("[data-ends]");
const panels = all("[data-about]");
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
    const name = box.querySelector("title").textContent.toLowerCase();
    box.classList.toggle("dim", field === null ? !name.includes(sought) : !near.has(box.dataset.field));
    box.classList.toggle("chosen", box.dataset.field === chosen);
  }
  for (const panel of panels) {
    panel.hidden = field === null ? !panel.classList.contains("label") : panel.dataset.about !== field;
  }
  shown.value = `${links.value} of ${links.max}`;
  view.style.setProperty("--zoom", zoom.value);
}

function choose(field) {
  chosen = field;
  boxes[field]?.scrollIntoView({ block: "nearest", inline: "nearest" });
  show();
}

for (const box of boxes) {
  box.tabIndex = 0;
  box.setAttribute("role", "button");
  box.addEventListener("mouseenter", () => show(chosen ?? box.dataset.field));
  box.addEventListener("mouseleave", () => show());
  box.addEventListener("keydown", (event) => event.key === "Enter" && choose(box.dataset.field));
}
document.addEventListener("click", ({ target }) => {
  const field = target.closest("[data-field]")?.dataset.field ?? null;
  if (field !== null || view.contains(target)) choose(field === chosen ? null : field);
});
document.addEventListener("keydown", (event) => event.key === "Escape" && choose(null));
document.addEventListener("input", ({ target }) => (target === find ? choose(null) : show()));
document.addEventListener("submit", (event) => {
  event.preventDefault();
  choose(boxes.find((box) => !box.classList.contains("dim"))?.dataset.field ?? null);
});
show();
