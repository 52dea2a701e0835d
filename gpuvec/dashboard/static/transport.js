// The bar with play, pause and the scrubber.

import { byId } from "./dom.js";
import { TIME, show, unitFor } from "./units.js";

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
