// One pair at a time, to hear and vote on. It draws no waveform, so the eye has nothing to go by.
// The place is not in the URL, which is passed around and opened again: each visit starts at the first pair with no vote.

import { expected } from "../actions.js";
import { request } from "../api.js";
import { element, h } from "../dom.js";
import { whole } from "../format.js";
import { icon } from "../icons.js";
import { POSITIONS } from "./player.js";

// Each choice's key and text. The keys for 1 and 2 lie under those that play them.
const CHOICES = { first: ["q", "1 is better"], tie: ["t", "No preference"], second: ["w", "2 is better"] };
const UNHEARD = "Listen to both first.";
// A click takes no focus, so that Space goes on pausing and does not press the button again.
const UNFOCUSED = { type: "button", onmousedown: (event) => event.preventDefault() };

export class Ballot {
  #closing = new AbortController();
  #pair;
  #isSaving = false;
  #problem = "";
  #slider = element("input", { type: "range", min: 0, max: 1, step: 0.01, value: 0, "aria-label": "Position", oninput: (event) => this.player.seek(event.target.value * this.player.length) });

  /** `on` has what to call: `draw` at each change, `voted` once a vote is stored, and `finish`. */
  constructor(page, test, pairs, player, on) {
    Object.assign(this, { test, pairs, player, on });
    const signal = AbortSignal.any([page.signal, this.#closing.signal]);
    addEventListener("keydown", (event) => this.#press(event), { signal });
    const follow = setInterval(() => (this.#slider.value = player.length && player.time / player.length), 50);
    signal.addEventListener("abort", () => clearInterval(follow));
    this.#open(pairs.find((pair) => !pair.choice) ?? pairs[0]);
  }

  get unvoted() {
    return this.pairs.filter((pair) => !pair.choice).length;
  }

  get #mayVote() {
    return Boolean(this.#pair.choice) || this.player.heard.size === POSITIONS.length;
  }

  close() {
    this.#closing.abort();
    this.player.unload();
  }

  #open(pair) {
    if (!pair) return;
    [this.#pair, this.#problem] = [pair, ""];
    this.player.load(pair, this.test.match_levels);
    this.on.draw();
  }

  #move(by) {
    this.#open(this.pairs[this.#pair.number - 1 + by]);
  }

  async #vote(choice) {
    const pair = this.#pair;
    if (this.#isSaving) return;
    this.#problem = this.#mayVote ? "" : UNHEARD;
    if (this.#mayVote) {
      this.#isSaving = true;
      try {
        await request("PUT", `/listening-tests/${this.test.id}/pairs/${pair.number}/vote`, { body: { choice } });
        const isChange = Boolean(pair.choice);
        pair.choice = choice;
        const isStillShown = pair === this.#pair && this.player.pair === pair;
        if (isStillShown && !isChange) this.#open([...this.pairs.slice(pair.number), ...this.pairs].find((one) => !one.choice));
      } catch (error) {
        this.#problem = `Your vote on pair ${pair.number} was not stored: ${expected(error).message}`;
      }
      this.#isSaving = false;
      this.on.voted();
    }
    this.on.draw();
  }

  #press(event) {
    const { player } = this;
    const actions = {
      1: () => player.toggle("first"),
      2: () => player.toggle("second"),
      r: () => player.restart(),
      ...(!event.target.closest("button, a, summary") && { " ": () => player.toggle() }),
      ...(event.target !== this.#slider && { arrowleft: () => this.#move(-1), arrowright: () => this.#move(1) }),
      ...Object.fromEntries(Object.entries(CHOICES).map(([choice, [key]]) => [key, () => this.#vote(choice)])),
    };
    // By its place too, since on some keyboards a digit needs Shift.
    const act = actions[event.code.match(/^Digit([12])$/)?.[1] ?? event.key.toLowerCase()];
    if (!act || event.defaultPrevented || event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog[open]")) return;
    event.preventDefault();
    if (!event.repeat) act();
  }

  view() {
    const { player, pairs } = this;
    const pair = this.#pair;
    const sound = (position, index) => {
      const isPlaying = player.playing === position;
      const props = { ...UNFOCUSED, "aria-label": `Sound ${index + 1}`, "aria-pressed": isPlaying, "aria-disabled": !player.isReady, onclick: () => player.toggle(position) };
      return h("button.sound", props, icon(isPlaying ? "pause" : "play"), h("span.figure", index + 1), h("small", !player.isReady ? (player.problem ? "unavailable" : "loading") : isPlaying ? "playing" : player.heard.has(position) ? "heard" : "not heard yet"));
    };
    const choice = ([name, [key, text]]) =>
      h("button.answer", { ...UNFOCUSED, "aria-label": text, "aria-pressed": pair.choice === name, "aria-disabled": !this.#mayVote, onclick: () => this.#vote(name) }, text, h("kbd", key.toUpperCase()));
    const step = (label, by) => h("button", { ...UNFOCUSED, disabled: !pairs[pair.number - 1 + by], onclick: () => this.#move(by) }, label);
    const mark = (one) => h("button.pip", { ...UNFOCUSED, tabindex: -1, class: one.choice && "voted", "aria-current": one === pair && "step", "aria-label": `Pair ${one.number}, ${one.choice ? "voted on" : "not voted on"}`, onclick: () => this.#open(one) });
    const key = (keys, what) => h("span", keys.map((one) => h("kbd", one)), what);
    return h(
      "div.booth.stack",
      !this.unvoted && h("div.callout.toolbar", h("span.intro", "You have voted on every pair. You can change your votes until you finish."), h("button.primary", { onclick: this.on.finish }, "Finish and see the results")),
      h(
        "section.card.ballot",
        h("div.toolbar", h("strong.intro", { role: "status" }, `Pair ${whole(pair.number)} of ${whole(pairs.length)}`), step("Previous", -1), step("Next", 1)),
        h("div.pips", pairs.map(mark)),
        h("div.asking", h("h2", this.test.question), pair.caption && h("p.muted", pair.caption)),
        h("div.sounds", POSITIONS.map(sound)),
        this.#slider,
        player.problem && h("div.callout.bad.toolbar", { role: "alert" }, h("span.intro", player.problem), h("button", { onclick: () => this.#open(pair) }, "Try again")),
        h("div.answers", Object.entries(CHOICES).map(choice)),
        h("p.problem", { role: "alert" }, this.#problem === UNHEARD && this.#mayVote ? "" : this.#problem),
        h("p.muted.shortcuts", key(["1", "2"], "play, or switch in place"), key(["Space"], "pause"), key(["R"], "from the start"), key(["←", "→"], "other pairs")),
      ),
    );
  }
}
