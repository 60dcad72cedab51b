"use strict";
// Fetches the page again and changes only what differs, so the scroll, the focus and a selection all stay.
const SECONDS = 5;
let heardAt = new Date();

function patch(old, fresh) {
  if (old.nodeName !== fresh.nodeName) return old.replaceWith(fresh);
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  const [olds, freshes] = [[...old.childNodes], [...fresh.childNodes]];
  freshes.forEach((node, place) => (place < olds.length ? patch(olds[place], node) : old.append(node)));
  olds.slice(freshes.length).forEach((node) => node.remove());
}

function showSilence() {
  const [verdict, silence] = ["verdict", "silence"].map((id) => document.getElementById(id));
  document.title = `No answer: ${document.querySelector("h1").textContent}`;
  Object.assign(verdict, { className: "", textContent: "No answer" });
  silence.textContent = `This process has not answered since ${heardAt.toLocaleTimeString()}, and the figures are from then. The page keeps trying.`;
  silence.hidden = false;
}

async function update() {
  try {
    // Not `location.href`: an address that holds a password cannot be fetched.
    const response = await fetch(location.origin + location.pathname, { signal: AbortSignal.timeout(2000 * SECONDS) });
    if (!response.ok) throw new Error(response.statusText);
    const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
    patch(document.querySelector("main"), fresh.querySelector("main"));
    [document.title, heardAt] = [fresh.title, new Date()];
  } catch {
    showSilence();
  }
  setTimeout(update, 1000 * SECONDS);
}

setTimeout(update, 1000 * SECONDS);
