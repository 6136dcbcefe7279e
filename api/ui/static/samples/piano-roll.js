// A piano roll on the time axis of the piece's audio, so that one playhead serves both.

import { colour } from "../widgets.js";
import { readNotes } from "./midi.js";

const [WIDTH, HEIGHT] = [1280, 320];
const BLACK_KEYS = [1, 3, 6, 8, 10];
const DRUMS = 9;

export function drawPianoRoll(canvas, bytes, seconds) {
  const notes = readNotes(bytes);
  const low = notes.reduce((least, note) => Math.min(least, note.pitch), 54) - 2;
  const high = notes.reduce((most, note) => Math.max(most, note.pitch), 72) + 2;
  const scale = WIDTH / (seconds ?? notes.reduce((last, note) => Math.max(last, note.end), 1));
  const row = HEIGHT / (high - low + 1);
  const voices = [...new Set(notes.map((note) => note.track))].sort((a, b) => a - b);
  const pen = Object.assign(canvas, { width: WIDTH, height: HEIGHT }).getContext("2d");

  pen.font = "20px sans-serif";
  for (let pitch = low; pitch <= high; pitch++) {
    pen.fillStyle = "#8881"; // translucent, so it suits either theme
    if (BLACK_KEYS.includes(pitch % 12)) pen.fillRect(0, (high - pitch) * row, WIDTH, row);
    pen.fillStyle = "#888";
    if (pitch % 12 === 0) pen.fillText(`C${pitch / 12 - 1}`, WIDTH - 34, (high - pitch + 0.5) * row + 7);
  }
  for (const { start, end, pitch, velocity, track, channel } of notes) {
    pen.fillStyle = channel === DRUMS ? "#8a8f9c" : colour(voices.indexOf(track));
    pen.globalAlpha = 0.5 + velocity / 254;
    pen.fillRect(start * scale, (high - pitch) * row, Math.max((end - start) * scale - 2, 2), Math.max(row - 1, 2));
  }
}
