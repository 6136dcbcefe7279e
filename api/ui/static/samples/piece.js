// One sample's card: its pictures, with a playhead, its text, and the controls of its audio or video.

import { element, h, render } from "../dom.js";
import { bytes } from "../format.js";
import { icon } from "../icons.js";
import { prefixed } from "../prefix.js";
import { drawPianoRoll } from "./piano-roll.js";
import { drawSpectrogram } from "./spectrogram.js";
import { MOST_TEXT_BYTES, readText } from "./text.js";

const TEXT = /^text\/|^application\/json/;
const LONGEST_WAIT_SECONDS = 30; // between tries at a file that did not arrive

const canvas = (kind, label) => element(`canvas.${kind}`, { role: "img", "aria-label": label });
const clock = (seconds) => `${Math.floor(seconds / 60)}:${(seconds % 60).toFixed(1).padStart(4, "0")}`;
let sounding; // one piece is heard at a time

export class Piece {
  element = element("figure.card.piece");
  partner; // the one beside it
  #files = [];
  #media;
  #loading;
  #axis = [];
  #problem = "";
  #isVisible = false;
  #spectrogram;
  #roll;
  #image;
  #texts = [];
  #retry;
  #failures = 0;
  #watcher = new IntersectionObserver((entries) => {
    this.#isVisible = entries.at(-1).isIntersecting;
    this.#load();
  });

  constructor(name) {
    this.name = name;
    this.#watcher.observe(this.element);
  }

  /** Other files for the same card. If it is playing it plays on, so the slider steps through a run by ear. */
  show(files) {
    if (String(files.map((file) => file.url)) === String(this.#files.map((file) => file.url))) return this;
    [this.#files, this.#failures] = [files, 0];
    this.#open();
    return this;
  }

  dispose() {
    clearTimeout(this.#retry);
    this.#watcher.disconnect();
    this.#loading?.abort();
    this.#media?.pause();
  }

  /** Begins with blank pictures, so that whatever fails to arrive, none of other files stays on show. */
  #open() {
    const [wasPlaying, source, image] = [this.#isPlaying, this.#playable, !this.#file(/midi/) && this.#file(/^image\//)];
    clearTimeout(this.#retry);
    this.#loading?.abort();
    [this.#loading, this.#retry, this.#axis, this.#texts] = [null, null, [], []];
    if (!this.#failures) this.#problem = "";
    [this.#spectrogram, this.#roll] = [canvas("spectrogram", "Spectrogram"), canvas("roll", "Piano roll")];
    const onerror = (event) => event.target === this.#image && this.#miss("Its picture could not be fetched or shown.");
    this.#image = image && element("img", { src: image.url, alt: image.caption ?? this.name, loading: "lazy", onerror });
    const tag = source?.media_type.split("/")[0];
    if (this.#media?.localName !== tag) {
      this.#media?.pause();
      this.#media = tag && this.#newMedia(tag);
    }
    if (source) this.#media.src = prefixed(source.url);
    if (source && wasPlaying) this.#play();
    this.#load();
    this.#draw();
  }

  get #isPlaying() {
    return this.#media?.paused === false;
  }

  get #playable() {
    return this.#file(/^(audio|video)\/(?!midi)/);
  }

  #file(type) {
    return this.#files.find((file) => type.test(file.media_type));
  }

  #newMedia(tag) {
    const draw = () => this.#draw();
    const animate = () => {
      draw();
      if (this.#isPlaying) requestAnimationFrame(animate);
    };
    const onerror = () => this.#miss("It could not be fetched, or this browser cannot play it.");
    return element(tag, { preload: "metadata", loop: tag === "video", playsinline: true, onplay: animate, onpause: draw, ondurationchange: draw, onseeked: draw, onerror });
  }

  /** A browser does not say whether the network or the file is at fault, so it tries again, ever more rarely. */
  #miss(why) {
    this.#problem = `${why} Trying again…`;
    if (this.element.isConnected) this.#retry ??= setTimeout(() => this.#open(), 1000 * Math.min(2 ** this.#failures++, LONGEST_WAIT_SECONDS));
    this.#draw();
  }

  async #load() {
    if (!this.#isVisible || this.#loading) return;
    const { signal } = (this.#loading = new AbortController());
    const read = async (file, take = (reply) => reply.arrayBuffer()) => {
      if (!file) return null;
      const reply = await fetch(prefixed(file.url), { signal });
      if (!reply.ok) throw new Error(`status ${reply.status}`);
      return take(reply);
    };
    const texts = this.#files.filter((file) => TEXT.test(file.media_type)).map((file) => read(file, readText));
    const fetched = await Promise.all([read(this.#file(/^audio\/(?!midi)/)), read(this.#file(/midi/)), ...texts]).catch((error) => error);
    if (signal.aborted) return;
    if (fetched instanceof Error) return this.#miss(`It could not be fetched (${fetched.message}).`);
    if (!this.#retry) this.#problem = "";
    this.#texts = fetched.slice(2);
    await this.#paint(fetched[0], fetched[1], signal);
    this.#draw();
  }

  async #paint(audio, midi, signal) {
    try {
      const sound = audio && (await drawSpectrogram(this.#spectrogram, audio, signal));
      signal.throwIfAborted();
      this.#axis = sound?.axis ?? [];
      if (midi) drawPianoRoll(this.#roll, midi, sound?.seconds);
    } catch (error) {
      if (!signal.aborted) this.#problem = `It could not be drawn (${error.message}).`;
    }
  }

  #play() {
    // A refusal only means that the source changed meanwhile, or is one that `onerror` reports.
    this.#media.play().catch(() => {});
  }

  /** The pair of a video follows it. The pair of a sound gives way, and hands over its place in time. */
  #toggle() {
    const media = this.#media;
    const other = this.partner?.#media;
    if (media.localName === "video") {
      const pieces = other ? [this, this.partner] : [this];
      this.#seek(media.currentTime);
      pieces.forEach(media.paused ? (piece) => piece.#play() : (piece) => piece.#media.pause());
    } else if (media.paused) {
      if (other && !other.paused && other.currentTime < media.duration) media.currentTime = other.currentTime;
      sounding?.pause();
      sounding = media;
      this.#play();
    } else {
      media.pause();
    }
  }

  #seek(seconds) {
    const follower = this.#media.localName === "video" && this.partner?.#media;
    for (const media of [this.#media, follower]) if (media) media.currentTime = seconds;
  }

  #draw() {
    const media = this.#media;
    const length = Number.isFinite(media?.duration) ? media.duration : 0;
    const isAudio = media?.localName === "audio";
    const caption = this.#files.find((file) => file.caption)?.caption;

    const onclick = (event) => {
      const { left, width } = event.currentTarget.getBoundingClientRect();
      if (isAudio) this.#seek((length * (event.clientX - left)) / width);
      if (media && !(isAudio && this.#isPlaying)) this.#toggle();
    };
    const stage = h(
      "div.stage",
      { onclick },
      this.#file(/midi/) ? this.#roll : this.#image,
      isAudio && h("div.spectrum", this.#spectrogram, this.#axis.map(({ label, height }) => h("span", { style: { bottom: `${100 * height}%` } }, label))),
      isAudio && media.currentTime > 0 && length > 0 && h("i.playhead", { style: { left: `${(100 * media.currentTime) / length}%` } }),
      media,
    );
    const verb = this.#isPlaying ? "pause" : "play";
    const position = { type: "range", min: 0, max: length, step: "any", value: media?.currentTime, "aria-label": `Position in ${this.name}` };
    const transport = media && [
      h("button.primary.square.round", { "aria-label": `${verb} ${this.name}`, onclick: () => this.#toggle() }, icon(verb)),
      h("input", { ...position, oninput: (event) => this.#seek(Number(event.target.value)) }),
      h("span.muted", `${clock(media.currentTime)} / ${clock(length)}`),
    ];
    const download = ({ name, url }) => h("a.tag", { href: url, download: name, "aria-label": `Download ${name}` }, icon("download"), name.split(".").at(-1));
    render(
      this.element,
      h("header", h("h2", this.name), this.#files.map(download)),
      stage,
      transport && h("div.transport", transport),
      this.#texts.map(({ text, isCut }) => [h("pre.text", { tabindex: 0 }, text || h("i.muted", "empty")), isCut && h("small", `These are its first ${bytes(MOST_TEXT_BYTES)}; download it for the rest.`)]),
      this.#problem && h("p.problem", this.#problem),
      caption && h("figcaption", caption),
    );
  }
}
