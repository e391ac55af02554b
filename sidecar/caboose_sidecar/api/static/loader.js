// Keeps one answer up to date, and tells the page when an answer has come, has failed or is old.

const REST_PER_WORK = 4;
const LONGEST_REST_MS = 30_000;
const OLD_MS = 6000; // for which news has gone without its answer

export const loaders = new EventTarget();
let troubles = {};

// Of the answers that were wanted since the last call: an `error`, and whether one `isOld`.
export function takeTroubles() {
  const taken = troubles;
  troubles = {};
  return taken;
}

export class Loader {
  value = null;
  #error = null;
  #load;
  #leastRest;
  #question;
  #news;
  #loading = null;
  #restUntil = 0;
  #lastWork = 0;
  #behindSince = null;

  // `load(question, isWanted)` gives the value.
  constructor(load, leastRestMs = 0) {
    this.#load = load;
    this.#leastRest = leastRestMs;
  }

  kept(question) {
    this.#behindSince = null;
    return JSON.stringify(question) === this.#question ? this.value : null;
  }

  // Another question drops the value at once, so that one run's answer never stands under another's name.
  // News asks the same question again, after a rest.
  want(question, news = null) {
    const [key, now] = [JSON.stringify(question), performance.now()];
    if (key !== this.#question) {
      [this.#question, this.value, this.#error, this.#behindSince] = [key, null, null, null];
      this.#fetch(question, news);
    } else if (news !== this.#news) {
      this.#behindSince ??= now;
      troubles.error ??= this.#error;
      troubles.isOld ||= this.value !== null && now - this.#behindSince > OLD_MS + this.#leastRest;
      if (!this.#loading && now >= this.#restUntil) this.#fetch(question, news);
    }
    return this.value;
  }

  async #fetch(question, news) {
    const [turn, began] = [(this.#loading = Symbol()), performance.now()];
    const isWanted = () => this.#loading === turn;
    const [outcome] = await Promise.allSettled([this.#load(question, isWanted)]);
    if (!isWanted()) return;
    const now = performance.now();
    [this.#loading, this.#error] = [null, outcome.reason];
    if (outcome.status === "fulfilled") {
      // One slow answer tells of a pause of the daemon's. Only two in a row tell of a costly question.
      const rest = Math.min(REST_PER_WORK * Math.min(now - began, this.#lastWork), LONGEST_REST_MS);
      [this.value, this.#news, this.#behindSince, this.#lastWork] = [outcome.value, news, null, now - began];
      this.#restUntil = now + Math.max(rest, this.#leastRest);
    } else {
      [this.#news, this.#restUntil] = [Symbol(), now + 1000];
    }
    loaders.dispatchEvent(new Event("answer"));
  }
}
