// Joins the parts of the page. Its controls change the state, and the state says what to fetch and draw.

import { SavedFile, Server } from "./api.js";
import { byId, html, showNotes } from "./dom.js";
import { listenForKeys } from "./keys.js";
import { Request, markStopped, stopped } from "./request.js";
import { Runs } from "./runs.js";
import { SeedsPanel } from "./seeds.js";
import { copyLink, saveData, savePage, savePicture } from "./share.js";
import { state } from "./state.js";

const REQUEST_KEYS = ["point", "router", "seed", "seeds", "first", "stopped"];
const USUAL_SEEDS = 64;

const source = byId("saved") ? new SavedFile(byId("saved").textContent) : new Server();

async function reporting(action) {
  try {
    await action();
  } catch (error) {
    Object.assign(byId("error"), { hidden: false, textContent: `Error: ${error.message}` });
  }
}

function on(id, type, action) {
  byId(id).addEventListener(type, (event) => {
    event.preventDefault();
    byId("error").hidden = true;
    reporting(action);
  });
}

function introduce({ name, description, settings }) {
  document.title = `${name} · gpuvec`;
  document.body.classList.toggle("saved", !source.live);
  byId("name").textContent = name;
  byId("description").textContent = description;
  byId("settings").replaceChildren(...settings.map((text) => html("code", {}, text)));
}

async function start() {
  const scenario = await source.scenario();
  introduce(scenario);
  const request = new Request(scenario, source.saved);
  // This comes first, so that no view reads another run's keys against the run that it still has.
  state.watch((changed, byAddress) => {
    if (byAddress || REQUEST_KEYS.some((name) => changed.has(name))) {
      byId("error").hidden = true;
      [showRun, showSeeds].forEach(reporting);
    }
    if (byAddress) request.complete();
    if (byAddress || ["point", "router", "seed"].some((name) => changed.has(name))) request.fillForm();
  });
  const refresh = () => {
    byId("stop").disabled = !runs.busy && !seeds.busy;
    byId("stop-all").hidden = !runs.queued && !seeds.queued;
    for (const id of ["save-picture", "save-data", "save-page"]) byId(id).disabled = runs.busy || !runs.variants.length;
  };
  const runs = new Runs(source, scenario, refresh);
  const open = (seed, focus) => request.open({ ...request.run, seed }, { focus });
  const seeds = new SeedsPanel(source, request, source.live ? open : null, refresh);

  async function showRun() {
    await runs.show(request.run, !stopped().includes("run"));
    // Seeds that take so little time run unasked.
    if (source.live && runs.cheap && !request.seeds && !stopped().length && !scenario.sameness) {
      state.set({ seeds: USUAL_SEEDS, first: request.run.seed }, { replace: true });
    }
  }
  function showSeeds() {
    const left = seeds.busy && !request.seeds && source.leaveSeeds();
    return Promise.all([left, seeds.show(request.seeds, !stopped().includes("seeds"))]);
  }

  // After a restart, the server's answer reloads the page.
  const noticeRestart = () => source.scenario().catch(() => {});

  // What has failed is tried again, though the state stays the same. What is done may be of an earlier server.
  on("request", "submit", () => {
    request.open(request.typed);
    if (!runs.busy) noticeRestart();
    return showRun();
  });
  on("seeds-request", "submit", () => {
    if (!byId("request").reportValidity()) return null;
    request.openSeeds();
    if (!seeds.busy) noticeRestart();
    return showSeeds();
  });
  on("stop", "click", () => {
    if (runs.busy) markStopped("run");
    if (seeds.busy) markStopped("seeds");
    return source.stop();
  });
  on("stop-all", "click", () => source.stopOthers());
  on("copy-link", "click", copyLink);
  on("save-picture", "click", () => savePicture(runs));
  on("save-data", "click", () => saveData(runs, seeds));
  on("save-page", "click", () => savePage(source, runs, seeds));
  listenForKeys(runs.clock);
  // Whoever restarts the server does so in another window.
  if (source.live) addEventListener("focus", noticeRestart);
  state.onProblems = (sentences) => showNotes("address-note", sentences);
  state.open(source.saved?.view);
}

reporting(start);
