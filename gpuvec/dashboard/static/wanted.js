// A part of the page that shows one of the server's tasks: the one that was asked for last.
//
// A subclass has `clear()` and `load(request, resume, current, signal)`. That awaits everything through `current`,
// which throws once another task is wanted, so a late answer is never drawn.

export class Wanted {
  busy = false;
  task = {}; // its state, as the server gives it
  #request;
  #loading = new AbortController();

  // `onChange` is called when `busy` or `queued` may have changed.
  constructor(onChange) {
    this.onChange = onChange;
  }

  get queued() {
    return this.busy && this.task.queued;
  }

  // A task that has stopped or failed is only run again if it is to `resume`.
  async show(request, resume) {
    const wanted = JSON.stringify(request);
    const stopping = this.busy && !this.resume;
    const unfinished = stopping || (!this.busy && this.task.status !== "done");
    this.resume = resume;
    if (wanted === this.#request && !(request && resume && unfinished)) return;
    this.#loading.abort();
    const { signal } = (this.#loading = new AbortController());
    const current = async (promise) => {
      const answer = await promise;
      signal.throwIfAborted();
      return answer;
    };
    [this.#request, this.task, this.busy] = [wanted, {}, Boolean(request)];
    this.clear();
    this.onChange();
    try {
      if (request) await this.load(request, resume, current, signal);
    } catch (error) {
      if (signal.aborted) return;
      this.task = { ...this.task, status: "failed" };
      throw error;
    } finally {
      if (!signal.aborted) this.busy = false;
      this.onChange();
    }
  }
}
