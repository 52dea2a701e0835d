// The simulated time on show, the part of the run that the plots cover, and the bar that moves them.

import { byId } from "./dom.js";
import { TIME, show, unitFor } from "./units.js";

const PLAY_SECONDS = 20; // for what the plots cover, at speed 1
const [play, scrub, reading, speed, zoom] = ["play", "scrub", "time", "speed", "zoom"].map(byId);

export class Clock {
  time = 0;
  end = 0;
  from = 0;
  zoom = 1;
  playing = false;
  #request = 0;

  constructor(onChange) {
    this.onChange = onChange;
    const toggle = () => (this.playing ? this.seek(this.time) : this.play());
    play.addEventListener("click", toggle);
    scrub.addEventListener("input", () => this.seek((scrub.value / scrub.max) * this.end));
    zoom.addEventListener("change", () => this.set({ zoom: Number(zoom.value) }));
    addEventListener("keydown", (event) => {
      if (event.key !== " " || ![document.body, scrub].includes(event.target)) return;
      event.preventDefault();
      toggle();
    });
  }

  get to() {
    return this.from + (this.end || 1) / this.zoom;
  }

  // Where a time is in the plots, from 0 at their left to 1 at their right.
  shareOf(time) {
    return (time - this.from) / (this.to - this.from);
  }

  set(changes) {
    Object.assign(this, changes);
    this.time = Math.min(Math.max(this.time, 0), this.end);
    const span = this.end / this.zoom;
    if ("zoom" in changes || this.time < this.from || this.time > this.to) {
      this.from = this.time - (this.playing ? 0 : span / 2);
    }
    this.from = Math.max(Math.min(this.from, this.end - span), 0);
    this.#drawBar();
    this.onChange();
  }

  seek(time) {
    this.set({ time, playing: false });
  }

  play(from = this.time < this.end ? this.time : 0) {
    let last = null;
    const advance = (now) => {
      if (!this.playing) return;
      const seconds = Math.min(now - (last ?? now), 200) / 1000;
      const time = this.time + (seconds * speed.value * this.end) / this.zoom / PLAY_SECONDS;
      last = now;
      this.set({ time, playing: time < this.end });
      this.#request = requestAnimationFrame(advance);
    };
    cancelAnimationFrame(this.#request);
    this.set({ time: from, playing: true });
    this.#request = requestAnimationFrame(advance);
  }

  #drawBar() {
    const { time, end } = this;
    const [unit, size] = unitFor(TIME, end);
    const places = end / size < 10 ? 3 : end / size < 100 ? 2 : 1;
    reading.textContent = end ? `${(time / size).toFixed(places)} ${unit} of ${show(end, TIME, 4)}` : "";
    play.textContent = this.playing ? "Pause" : "Play";
    scrub.max = 1000 * this.zoom;
    scrub.value = (time / (end || 1)) * scrub.max;
    scrub.setAttribute("aria-valuetext", reading.textContent);
  }
}
