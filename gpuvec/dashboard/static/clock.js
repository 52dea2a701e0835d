// The simulated time on show, and the part of the run that the plots cover.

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
