// Builds elements. Text only ever becomes text nodes, so a scenario's words are never markup.

export const byId = (id) => document.getElementById(id);

const builder = (namespace) => (tag, attributes = {}, ...children) => {
  const element = document.createElementNS(namespace, tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(element.style, value);
    else element.setAttribute(name, value);
  }
  element.append(...children.flat().filter((child) => child !== null));
  return element;
};

export const html = builder("http://www.w3.org/1999/xhtml");
export const svg = builder("http://www.w3.org/2000/svg");

export function options(pairs) {
  return pairs.map(([value, label]) => html("option", { value }, label));
}

export function row(cell, ...contents) {
  return html("tr", {}, contents.flat().map((content) => html(cell, {}, content)));
}

export function key(colour, ...text) {
  const swatch = html("span", { class: "swatch", style: { background: colour } });
  return html("span", { class: "key" }, swatch, ...text);
}

// One that has a `name` can keep the focus when it is made anew.
export function plainButton(text, onclick, name = "") {
  return html("button", { type: "button", class: "plain", name, onclick }, text);
}

export function keepingFocus(parent, redraw) {
  const name = parent.contains(document.activeElement) && document.activeElement.name;
  redraw();
  if (name) [...parent.querySelectorAll("button")].find((button) => button.name === name)?.focus({ preventScroll: true });
}

export function showNotes(id, notes) {
  byId(id).replaceChildren(...notes.map((text) => html("p", {}, `Note: ${text}.`)));
}

// `find` gives what is under the pointer, if anything. A click chooses that, and a tip describes it.
export function pickable(element, find, choose, describe) {
  const tip = byId("tip");
  element.addEventListener("click", (event) => {
    const found = find(event);
    if (found) choose?.(found);
  });
  element.addEventListener("pointermove", (event) => {
    const found = find(event);
    element.style.cursor = found && choose ? "pointer" : "";
    tip.hidden = !found;
    if (!found) return;
    tip.textContent = describe(found);
    tip.style.left = `${Math.max(Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 20), 0)}px`;
    tip.style.top = `${Math.min(event.clientY + 14, innerHeight - tip.offsetHeight - 4)}px`;
  });
  element.addEventListener("pointerleave", () => (tip.hidden = true));
  return element;
}
