// What the page shows. It is kept here and nowhere else, and the address is a copy of it.
//
// Controls only `set` it, and whatever draws only reads it, so a click, Back and a pasted link take one path.

import { html, options } from "./dom.js";

// How long a key lasts: while any seed is shown, or only for the seed and routers that it was chosen in.
export const [LASTING, OF_RUN] = ["lasting", "of run"];

const WRITE_MS = 350; // browsers refuse a page that rewrites its address much more often
const MOST_QUOTED = 40;

class State {
  #values = new Map();
  #keys = new Map();
  #listeners = [];
  #problems = new Map();
  #unwritten = false;
  #resting = 0;

  // Makes keys known, as in `declare({ job: OF_RUN })`. Call it when a module loads.
  declare(keys) {
    Object.entries(keys).forEach(([name, life]) => this.#keys.set(name, life));
  }

  // Takes the address, or `fallback` if that is bare, and follows Back and Forward from then on.
  open(fallback = "") {
    this.#read(location.hash.slice(1) || fallback);
    addEventListener("popstate", () => this.#read(location.hash.slice(1) || fallback));
  }

  // `listener` gets the set of keys that changed, and whether the address changed them.
  watch(listener) {
    this.#listeners.push(listener);
  }

  get(name) {
    return this.#values.get(name) ?? null;
  }

  // What `parse` makes of a key's text. If that is null or undefined, the user is told what is `expected`.
  parsed(name, parse, expected) {
    const text = this.get(name);
    const value = text === null ? null : (parse(text) ?? null);
    if (text !== null && value === null) this.complain(name, `The address has ${name}=${shorten(text)}, which is ignored: use ${expected}`);
    return value;
  }

  oneOf(name, texts) {
    return this.parsed(name, (text) => texts.find((each) => each === text), `one of ${texts.join(", ")}`);
  }

  number(name) {
    return this.parsed(name, (text) => (text.trim() && text >= 0 && text < Infinity ? Number(text) : null), "a number, 0 or more");
  }

  whole(name, least = 0, most = Number.MAX_SAFE_INTEGER) {
    const range = most < Number.MAX_SAFE_INTEGER ? ` from ${least} to ${most}` : "";
    return this.parsed(name, (text) => (/^\d+$/.test(text) && least <= text && text <= most ? Number(text) : null), `a whole number${range}`);
  }

  // Null removes a key. Each call is a step for Back, unless it is to `replace` the present one.
  set(changes, { replace = false } = {}) {
    const values = new Map(this.#values);
    for (const [name, value] of Object.entries(changes)) {
      if (!this.#keys.has(name)) throw new Error(`the key ${name} is not declared`);
      if (value === null || value === undefined) values.delete(name);
      else values.set(name, String(value));
    }
    const changed = differences(this.#values, values);
    if (!changed.size) return;
    if (!replace) this.#flush();
    this.#values = values;
    if (replace) this.#writeSoon();
    else {
      history.pushState(null, "", `#${this.query}`);
      this.#report(new Map());
    }
    this.#listeners.forEach((listener) => listener(changed, false));
  }

  // The changes that forget what was chosen within the run on show.
  get withoutRun() {
    return Object.fromEntries([...this.#keys].filter(([, life]) => life === OF_RUN).map(([name]) => [name, null]));
  }

  // What follows the `#` of the address.
  get query() {
    return new URLSearchParams([...this.#values]).toString().replaceAll("%2C", ",");
  }

  // It gets sentences on what is wrong with the address, whenever they change.
  onProblems = () => {};

  #read(query) {
    const given = [...new URLSearchParams(query)];
    const values = new Map(given.filter(([name]) => this.#keys.has(name)));
    const changed = differences(this.#values, values);
    const unknown = given.filter(([name]) => !this.#keys.has(name)).map(([name]) => name);
    [this.#values, this.#unwritten] = [values, false];
    this.#report(new Map(unknown.length ? [["", `The address has ${shorten(unknown.join(", "))}, which the page does not know`]] : []));
    this.#listeners.forEach((listener) => listener(changed, true));
  }

  complain(name, sentence) {
    if (!this.#problems.has(name)) this.#report(new Map([...this.#problems, [name, sentence]]));
  }

  #report(problems) {
    this.#problems = problems;
    this.onProblems([...problems.values()]);
  }

  #writeSoon() {
    this.#unwritten = true;
    if (this.#resting) return;
    this.#flush();
    this.#resting = setTimeout(() => {
      this.#resting = 0;
      if (this.#unwritten) this.#writeSoon();
    }, WRITE_MS);
  }

  #flush() {
    if (this.#unwritten) history.replaceState(null, "", `#${this.query}`);
    this.#unwritten = false;
  }
}

const differences = (a, b) => new Set([...a.keys(), ...b.keys()].filter((name) => a.get(name) !== b.get(name)));
const shorten = (text) => (text.length > MOST_QUOTED ? `${text.slice(0, MOST_QUOTED)}…` : text);

export const state = new State();

// A menu that sets a key. `pairs` are [value, label], and the first is the default.
export class Menu {
  constructor(name, pairs, attributes = {}) {
    Object.assign(this, { name, values: pairs.map(([value]) => value) });
    this.element = html("select", { ...attributes, onchange: () => state.set({ [name]: this.element.value }) }, options(pairs));
  }

  // Gives the key's value, and makes the menu show it.
  read() {
    return (this.element.value = state.oneOf(this.name, this.values) ?? this.values[0]);
  }
}
