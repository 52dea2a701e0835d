// The simulated time on show, the part of the run that the plots cover, and the bar that moves them.

import { byId } from "./dom.js";
import { TIME, show, unitFor } from "./units.js";

const PLAY_SECONDS = 20; // for what the plots cover, at speed 1

export class Clock extends EventTarget {
  time = 0;
  end = 0;
  from = 0;
  zoom = 1;
  speed = 1;
  playing = false;
  #request = 0;

  get to() {
    return this.from + (this.end || 1) / this.zoom;
  }

  set(changes) {
    Object.assign(this, changes);
    this.time = Math.min(Math.max(this.time, 0), this.end);
    const span = this.end / this.zoom;
    if ("zoom" in changes || this.time < this.from || this.time > this.to) {
      this.from = this.time - (this.playing ? 0 : span / 2);
    }
    this.from = Math.max(Math.min(this.from, this.end - span), 0);
    this.dispatchEvent(new Event("change"));
  }

  seek(time) {
    this.set({ time, playing: false });
  }

  play(from = this.time < this.end ? this.time : 0) {
    let last = null;
    const advance = (now) => {
      if (!this.playing) return;
      const seconds = Math.min(now - (last ?? now), 200) / 1000;
      const time = this.time + (seconds * this.speed * this.end) / this.zoom / PLAY_SECONDS;
      last = now;
      this.set({ time, playing: time < this.end });
      this.#request = requestAnimationFrame(advance);
    };
    cancelAnimationFrame(this.#request);
    this.set({ time: from, playing: true });
    this.#request = requestAnimationFrame(advance);
  }
}

export function connectTransport(clock) {
  const [play, scrub, time, speed, zoom] = ["play", "scrub", "time", "speed", "zoom"].map(byId);
  const toggle = () => (clock.playing ? clock.seek(clock.time) : clock.play());
  play.addEventListener("click", toggle);
  scrub.addEventListener("input", () => clock.seek((scrub.value / scrub.max) * clock.end));
  speed.addEventListener("change", () => clock.set({ speed: Number(speed.value) }));
  zoom.addEventListener("change", () => clock.set({ zoom: Number(zoom.value) }));
  addEventListener("keydown", (event) => {
    if (event.key !== " " || ![document.body, scrub].includes(event.target)) return;
    event.preventDefault();
    toggle();
  });

  clock.addEventListener("change", () => {
    const [unit, size] = unitFor(TIME, clock.end);
    const places = clock.end / size < 10 ? 3 : clock.end / size < 100 ? 2 : 1;
    const now = (clock.time / size).toFixed(places);
    time.textContent = clock.end ? `${now} ${unit} of ${show(clock.end, TIME, 4)}` : "";
    play.textContent = clock.playing ? "Pause" : "Play";
    scrub.max = 1000 * clock.zoom;
    scrub.value = (clock.time / (clock.end || 1)) * scrub.max;
    scrub.setAttribute("aria-valuetext", time.textContent);
  });
}
