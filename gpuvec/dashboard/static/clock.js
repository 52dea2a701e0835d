// The simulated time on show, the part of the run that the plots cover, and the bar that moves them.

import { byId } from "./dom.js";
import { LASTING, OF_RUN, state } from "./state.js";
import { TIME, moments, show } from "./units.js";

const PLAY_SECONDS = 20; // for what the plots cover, at speed 1
const [play, scrub, reading, speed, zoom] = ["play", "scrub", "time", "speed", "zoom"].map(byId);
const ZOOMS = [...zoom.options].map(({ value }) => value);
const KEYS = { time: OF_RUN, from: OF_RUN, zoom: LASTING };

state.declare(KEYS);

export const isOfClock = (name) => name in KEYS;

// Its `time`, `from` and `zoom` follow from the state, and are only to be read.
export class Clock {
  time = 0;
  end = 0;
  from = 0;
  zoom = 1;
  playing = false;
  #opening = 0;
  #request = 0;

  constructor() {
    play.addEventListener("click", () => this.toggle());
    scrub.addEventListener("input", () => this.seek((scrub.value / scrub.max) * this.end));
    zoom.addEventListener("change", () => state.set({ zoom: zoom.value === "1" ? null : zoom.value, from: null }));
  }

  get to() {
    return this.from + (this.end || 1) / this.zoom;
  }

  // Where a time is in the plots, from 0 at their left to 1 at their right.
  shareOf(time) {
    return (time - this.from) / (this.to - this.from);
  }

  // Takes the length of the run, and the time to show while the state has none.
  cover(end, opening) {
    [this.end, this.#opening] = [end, opening];
    this.read();
  }

  read() {
    this.zoom = Number(state.oneOf("zoom", ZOOMS) ?? 1);
    this.time = Math.min(state.number("time") ?? this.#opening, this.end);
    this.from = this.#windowFor(this.time, state.number("from"));
    this.#drawBar();
  }

  seek(time) {
    this.pause();
    this.#move(time);
  }

  pause() {
    this.playing = false;
    this.#drawBar();
  }

  toggle() {
    if (this.playing || !this.end) return this.pause();
    let last = null;
    const advance = (now) => {
      if (!this.playing) return;
      const seconds = Math.min(now - (last ?? now), 200) / 1000;
      const time = this.time + (seconds * speed.value * this.end) / this.zoom / PLAY_SECONDS;
      last = now;
      if (time < this.end) this.#move(time);
      else this.seek(this.end);
      this.#request = requestAnimationFrame(advance);
    };
    cancelAnimationFrame(this.#request);
    if (this.time >= this.end * (1 - 1e-6)) this.#move(0);
    this.playing = true;
    this.#drawBar();
    this.#request = requestAnimationFrame(advance);
  }

  #move(wanted) {
    if (!this.end) return;
    const [time, short] = [Math.min(Math.max(wanted, 0), this.end), (value) => Number(value.toPrecision(9))];
    const from = this.zoom > 1 ? short(this.#windowFor(time, this.from)) : null;
    state.set({ time: short(time), from }, { replace: true });
  }

  // The window stays at `from` for as long as the time is in it.
  #windowFor(time, from) {
    const span = this.end / this.zoom;
    const inside = from !== null && from <= time && time <= from + span * (1 + 1e-6);
    return Math.max(Math.min(inside ? from : time - (this.playing ? 0 : span / 2), this.end - span), 0);
  }

  #drawBar() {
    const { time, end } = this;
    reading.textContent = end ? `${moments(end)(time)} of ${show(end, TIME, 4)}` : "";
    play.textContent = this.playing ? "Pause" : "Play";
    zoom.value = this.zoom;
    scrub.max = 1000 * this.zoom;
    scrub.value = (time / (end || 1)) * scrub.max;
    scrub.setAttribute("aria-valuetext", reading.textContent);
  }
}
