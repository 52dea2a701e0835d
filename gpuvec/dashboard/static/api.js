// Where the page gets its data: the server, or the saved file that it is in. Errors carry the server's own message.

const GONE = "the server does not answer; start `gpuvec dashboard` again, and reload";
const RESTARTED = 412;

export class Server {
  live = true;
  #server;
  #viewer = crypto.getRandomValues(new Uint32Array(1))[0];
  #posted = Promise.resolve();

  async scenario() {
    const scenario = await this.#get("scenario");
    this.#server = scenario.server;
    return scenario;
  }

  topology = (point) => this.#get("topology", { point });
  faults = (seed, point) => this.#get("faults", { seed, point });
  trace = (run, router) => this.#get("trace", { run, router });
  seedsState = (run) => this.#get("seeds", { run });
  page = async (run, seeds, view) => (await this.#call("GET", "page", { run, seeds, view })).blob();

  run = async (request, resume) => (await this.#post("run", { ...request, resume: Number(resume) })).json();
  seeds = async (request, resume) => (await this.#post("seeds", { ...request, resume: Number(resume) })).json();
  leaveSeeds = () => this.#post("seeds", {}, "DELETE");
  stop = () => this.#post("stop");
  stopOthers = () => this.#post("stop", { others: 1 });

  // Follows a run, and gives its last state, or null if the `signal` aborts first.
  follow(run, onState, onFrame, signal) {
    const source = new EventSource(this.#address("events", { run }));
    const on = (name, handle) => source.addEventListener(name, (event) => signal.aborted || handle(JSON.parse(event.data)));
    on("state", onState);
    on("frame", onFrame);
    return new Promise((resolve, reject) => {
      on("end", resolve);
      signal.addEventListener("abort", () => resolve(null));
      source.addEventListener("error", () => reject(new Error(GONE)));
    }).finally(() => source.close());
  }

  // In order, so that a stop cannot overtake what it is to stop.
  #post(route, parameters, method = "POST") {
    const answer = this.#posted.then(() => this.#call(method, route, { viewer: this.#viewer, ...parameters }));
    this.#posted = answer.catch(() => {});
    return answer;
  }

  async #get(route, parameters) {
    return (await this.#call("GET", route, parameters)).json();
  }

  async #call(method, route, parameters) {
    const response = await fetch(this.#address(route, parameters), { method }).catch(() => {
      throw new Error(GONE);
    });
    // All that the page knows is then of another server, and the address brings the view back.
    if (response.status === RESTARTED) await new Promise(() => location.reload());
    if (!response.ok) throw new Error((await response.json()).error);
    return response;
  }

  #address(route, parameters) {
    const given = Object.entries({ ...parameters, server: this.#server }).filter(([, value]) => value !== undefined);
    return `api/${route}?${new URLSearchParams(given)}`;
  }
}

// It holds one run and at most one histogram, as gpuvec/dashboard/saved.py writes them.
export class SavedFile {
  live = false;

  constructor(text) {
    [this.saved, this.traces] = JSON.parse(text);
  }

  scenario = () => this.saved.scenario;
  topology = () => this.saved.topology ?? this.traces.find(Boolean).topology;
  faults = () => this.saved.faults;
  trace = (run, router) => this.traces[this.saved.run.variants.findIndex(({ label }) => label === router)];
  run = () => this.saved.run;
  seeds = () => this.saved.seeds;

  follow(run, onState, onFrame) {
    this.saved.frames.forEach((frames, variant) => frames.forEach((frame, index) => onFrame({ ...frame, variant, index })));
    return this.saved.run;
  }
}
