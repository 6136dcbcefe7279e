// Plays the two sounds of a pair. Both are decoded first, so a switch takes no time and keeps the place.

import { prefixed } from "../prefix.js";

const FADE_SECONDS = 0.01; // so that a switch does not click
const LEAST_GAIN = 0.1; // so that a side that is all but silent does not silence the other

export const POSITIONS = ["first", "second"];

function level(sound) {
  let energy = 0;
  for (let channel = 0; channel < sound.numberOfChannels; channel++) for (const value of sound.getChannelData(channel)) energy += value * value;
  return Math.sqrt(energy / (sound.length * sound.numberOfChannels));
}

/** The louder comes down to the other's RMS. Nothing is raised, so nothing clips. */
function matchingGains(sounds) {
  const levels = sounds.map(level);
  return levels.map((own) => (own ? Math.max(Math.min(...levels) / own, LEAST_GAIN) : 1));
}

export class Player {
  pair;
  problem = "";
  selected; // the position that plays, or that was paused
  heard = new Set();
  #context;
  #loading;
  #sounds;
  #gains;
  #voice;
  #offset = 0;
  #wanted; // the position that was asked for while the sounds were loading

  constructor(page, changed) {
    this.changed = changed;
    page.signal.addEventListener("abort", () => {
      this.unload();
      this.#context?.close();
    });
  }

  get isReady() {
    return Boolean(this.#sounds);
  }

  get playing() {
    return this.#voice && this.selected;
  }

  /** That of the longer sound, so that the screen is the same for both. */
  get length() {
    return Math.max(0, ...(this.#sounds ?? []).map((sound) => sound.duration));
  }

  get time() {
    return this.#offset + (this.#voice ? this.#context.currentTime - this.#voice.began : 0);
  }

  unload() {
    this.#loading?.abort();
    this.#stop();
    this.#wanted = null;
    [this.pair, this.selected, this.#sounds, this.#offset, this.problem, this.heard] = [null, null, null, 0, "", new Set()];
  }

  /** Gives whether this pair is now ready. */
  async load(pair, matchLevels) {
    this.unload();
    this.pair = pair;
    const { signal } = (this.#loading = new AbortController());
    try {
      const sounds = await Promise.all(POSITIONS.map((position) => decode(pair[position], signal)));
      signal.throwIfAborted();
      [this.#sounds, this.#gains] = [sounds, matchLevels ? matchingGains(sounds) : [1, 1]];
      if (this.#wanted) this.#start(this.#wanted);
    } catch (error) {
      if (signal.aborted) return false;
      this.problem = error.message;
    }
    this.changed();
    return this.isReady;
  }

  /** Plays this position from where the other is, or pauses it. */
  toggle(position = this.selected ?? POSITIONS[0]) {
    if (!this.isReady) {
      this.#wanted = position;
      return;
    }
    const wasPlaying = this.playing === position;
    this.#stop();
    if (!wasPlaying) this.#start(position);
    this.changed();
  }

  seek(seconds) {
    const { playing } = this;
    this.#stop();
    this.#offset = seconds;
    if (playing) this.#start(playing);
    this.changed();
  }

  restart() {
    this.seek(0);
    if (!this.playing) this.toggle();
  }

  #start(position) {
    const context = (this.#context ??= new AudioContext());
    const index = POSITIONS.indexOf(position);
    if (this.#offset >= this.#sounds[index].duration) this.#offset = 0;
    const [source, gain] = [new AudioBufferSourceNode(context, { buffer: this.#sounds[index] }), new GainNode(context)];
    const began = context.currentTime;
    gain.gain.setValueAtTime(this.#offset ? 0 : this.#gains[index], began).linearRampToValueAtTime(this.#gains[index], began + FADE_SECONDS);
    source.connect(gain).connect(context.destination);
    source.onended = () => {
      [this.#voice, this.#offset] = [null, 0];
      this.changed();
    };
    source.start(began, this.#offset);
    context.resume();
    [this.#voice, this.selected] = [{ source, gain, began }, position];
    this.heard.add(position);
  }

  #stop() {
    if (!this.#voice) return;
    const [{ source, gain }, now] = [this.#voice, this.#context.currentTime];
    [this.#offset, this.#voice, source.onended] = [this.time, null, null];
    gain.gain.setValueAtTime(gain.gain.value, now).linearRampToValueAtTime(0, now + FADE_SECONDS);
    source.stop(now + FADE_SECONDS);
  }
}

async function decode(url, signal) {
  const reply = await fetch(prefixed(url), { signal }).catch(() => null);
  if (reply?.status === 404) throw new Error((await reply.json()).detail);
  if (!reply?.ok) throw new Error("the sounds of this pair could not be fetched");
  const content = await reply.arrayBuffer();
  return new OfflineAudioContext(1, 1, 48_000).decodeAudioData(content).catch(() => {
    throw new Error("this browser cannot play one of the sounds of this pair");
  });
}
