// Joins the parts of the page, and starts a run if the server has none to show.

import { get, post } from "./api.js";
import { byId } from "./dom.js";
import { Runs, readRequest } from "./runs.js";
import { SeedsPanel } from "./seeds.js";
import { state } from "./state.js";

async function reporting(action) {
  byId("error").hidden = true;
  try {
    await action();
  } catch (error) {
    Object.assign(byId("error"), { hidden: false, textContent: `Error: ${error.message}` });
  }
}

function on(id, type, action) {
  byId(id).addEventListener(type, (event) => {
    event.preventDefault();
    reporting(action);
  });
}

async function start() {
  const [scenario, run, manySeeds] = await Promise.all(["scenario", "state", "seeds"].map((route) => get(route)));
  document.title = `${scenario.name} · gpuvec`;
  byId("name").textContent = scenario.name;
  byId("description").textContent = scenario.description;

  state.open();
  const refresh = () => {
    byId("stop").disabled = !runs.busy && !seeds.busy;
    seeds.mark(runs.state);
  };
  const runs = new Runs(scenario, refresh);
  const seeds = new SeedsPanel(scenario, (request) => reporting(() => runs.play(request)), refresh);
  on("request", "submit", () => runs.play(readRequest()));
  on("seeds-request", "submit", () => seeds.start(readRequest()));
  on("stop", "click", () => post("stop"));

  reporting(() => seeds.watch(manySeeds));
  const done = await runs.open(() => (run.status === "idle" ? post("run", readRequest()) : run));
  if (done && runs.cheap && seeds.empty && !scenario.sameness) await seeds.start(readRequest());
}

reporting(start);
