// A training job's pipeline stages over time.

import { html, key } from "../dom.js";

export class StageTimeline {
  constructor(topology, clock, variant) {
    this.element = html("section", { class: "card", hidden: "" }, html("h2", {}, key(variant.colour, variant.label)));
  }

  update() {}

  tick() {}
}
