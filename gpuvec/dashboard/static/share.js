// The buttons that take a view out of the page: as a link, a picture, its data, or a page of its own.

import { byId, html } from "./dom.js";
import { pictureOfPage } from "./picture.js";
import { state } from "./state.js";

const [SAID_MS, KEPT_MS] = [2000, 60_000];

const address = () => `${location.href.split("#")[0]}#${state.query}`;

export async function copyLink() {
  try {
    await navigator.clipboard.writeText(address());
  } catch {
    // A page that comes from another machine over plain HTTP has no clipboard.
    return void prompt("The link to this view:", address());
  }
  byId("copy-link").textContent = "Copied";
  setTimeout(() => (byId("copy-link").textContent = "Copy link"), SAID_MS);
}

export async function savePicture(runs) {
  download(runs, "png", await pictureOfPage());
}

export function saveData(runs, { task }) {
  const { name, settings } = runs.scenario;
  const traces = runs.variants.flatMap(({ trace }) => trace ?? []);
  const data = { scenario: name, settings, view: state.query, traces, seeds: task.variants ?? [] };
  download(runs, "json", new Blob([JSON.stringify(data)], { type: "application/json" }));
}

export async function savePage(source, runs, seeds) {
  download(runs, "html", await source.page(runs.task.run, seeds.busy ? undefined : seeds.task.run, state.query));
}

function download({ scenario, task }, suffix, blob) {
  const href = URL.createObjectURL(blob);
  html("a", { href, download: `${scenario.name}-seed${task.seed}.${suffix}` }).click();
  setTimeout(() => URL.revokeObjectURL(href), KEPT_MS);
}
