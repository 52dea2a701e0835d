// Which run and which seeds the state asks for, and the form that changes them.

import { byId, options } from "./dom.js";
import { LASTING, state } from "./state.js";

const LAST_SEED = 2 ** 32 - 1;

state.declare({ scenario: LASTING, point: LASTING, router: LASTING, seed: LASTING, seeds: LASTING, first: LASTING, stopped: LASTING });

// Of "run" and "seeds", those that were stopped. They stay so until they are asked for again.
export const stopped = () => state.oneOf("stopped", ["run", "seeds", "run,seeds"])?.split(",") ?? [];

export function markStopped(name) {
  state.set({ stopped: [...new Set([...stopped(), name])].sort().join() }, { replace: true });
}

export class Request {
  // A saved file has only the `saved` run and seeds.
  constructor(scenario, saved) {
    Object.assign(this, { scenario, saved });
    const named = scenario.routers.map((name) => [name, name]);
    const offer = (id, pairs, wanted) => {
      byId(id).append(...options(pairs));
      byId(id).parentElement.hidden = !wanted;
    };
    offer("point", [...scenario.points.entries()], scenario.points.length > 1);
    offer("router", named, named.length);
    offer("rival", [["", "none"], ...named], named.length);
    byId("seeds-count").max = scenario.most_seeds;
  }

  // As the parameters of the server's routes.
  get run() {
    const { routers, points, seed, first_routers: pair } = this.scenario;
    if (this.saved) return this.#savedRun();
    const known = (text) => (text.split(",").every((name) => routers.includes(name)) ? [...new Set(text.split(","))].join() : null);
    return {
      point: state.whole("point", 0, points.length - 1) ?? 0,
      router: state.parsed("router", known, routers.length ? `one or two of ${routers.join(", ")}` : "it for a fabric") ?? pair ?? undefined,
      seed: state.whole("seed", 0, LAST_SEED) ?? seed,
    };
  }

  // The histogram is always of the routers and the point on show. Null if none is asked for.
  get seeds() {
    const { run, saved } = this;
    if (saved) return saved.seeds && { ...run, seeds: saved.seeds.seeds, seed: saved.seeds.seed };
    const seeds = state.whole("seeds", 1, this.scenario.most_seeds);
    return seeds && { ...run, seeds, seed: state.whole("first", 0, LAST_SEED) ?? run.seed };
  }

  // Makes the address say all that it relies on, so that it means the same under other defaults.
  complete() {
    const { fingerprint, name, settings } = this.scenario;
    const foreign = ![null, fingerprint].includes(state.get("scenario"));
    const { seeds } = this;
    state.set({ scenario: fingerprint, ...this.#keys(this.run), seeds: seeds?.seeds, first: seeds?.seed }, { replace: true });
    const own = `${name} with ${settings.join(" ") || "no --set"}`;
    if (foreign) state.complain("scenario", `The address was made for another scenario, or other --set values, so its figures were not these. This is ${own}`);
  }

  // Shows another run, or the same from its opening view. `more` are further changes to the state.
  open(run, more = {}) {
    const comparable = run.router === this.run.router && run.point === this.run.point;
    const histogram = comparable ? { stopped: stopped().find((name) => name === "seeds") } : { seeds: null, first: null, stopped: null };
    state.set({ ...state.withoutRun, ...histogram, ...this.#keys(run), ...more });
  }

  // Runs many seeds from the one in the form, and keeps the view if that is the one on show.
  openSeeds() {
    const run = this.typed;
    const seeds = { seeds: byId("seeds-count").valueAsNumber, first: run.seed };
    if (JSON.stringify(run) !== JSON.stringify(this.run)) this.open(run, { ...seeds, stopped: null });
    else state.set({ ...seeds, stopped: stopped().find((name) => name === "run") });
  }

  get typed() {
    const router = [...new Set([byId("router").value, byId("rival").value])].filter(Boolean).join();
    return { point: Number(byId("point").value), router: router || undefined, seed: byId("seed").valueAsNumber };
  }

  fillForm() {
    const { point, seed, router = "" } = this.run;
    const [first, rival = ""] = router.split(",");
    Object.entries({ point, seed, router: first, rival }).forEach(([id, value]) => (byId(id).value = value));
  }

  #keys({ point, router, seed }) {
    return { point: this.scenario.points.length > 1 ? point : null, router, seed };
  }

  #savedRun() {
    const { point, seed, variants } = this.saved.run;
    state.parsed("seed", (text) => (text === String(seed) ? text : null), `${seed}, the only one in this file`);
    return { point, router: this.scenario.routers.length ? variants.map(({ label }) => label).join() : undefined, seed };
  }
}
