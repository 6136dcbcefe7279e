// The notes of a Standard MIDI File, timed in seconds.

const [NOTE_OFF, NOTE_ON, PROGRAM, PRESSURE] = [0x8, 0x9, 0xc, 0xd];
const [META, TEMPO] = [0xff, 0x51];

function* trackEvents(bytes, track) {
  let [at, tick, status] = [0, 0, 0];
  const quantity = () => {
    let value = 0;
    do value = 128 * value + (bytes[at] & 0x7f);
    while (bytes[at++] & 0x80);
    return value;
  };
  while (at < bytes.length) {
    tick += quantity();
    if (bytes[at] >= 0xf0) {
      const type = bytes[at++] === META ? bytes[at++] : null;
      const length = quantity();
      if (type === TEMPO) yield { tick, secondsPerBeat: ((bytes[at] << 16) | (bytes[at + 1] << 8) | bytes[at + 2]) / 1e6 };
      at += length;
    } else {
      if (bytes[at] & 0x80) status = bytes[at++]; // else the last status runs on
      const kind = status >> 4;
      const pitch = bytes[at++];
      const velocity = kind === PROGRAM || kind === PRESSURE ? 0 : bytes[at++];
      if (kind === NOTE_ON || kind === NOTE_OFF) yield { tick, track, channel: status & 15, pitch, velocity: kind === NOTE_ON ? velocity : 0 };
    }
  }
}

/** Each is `{start, end, pitch, velocity, track, channel}`. */
export function readNotes(buffer) {
  const file = new DataView(buffer);
  const ticksPerBeat = file.getUint16(12);
  let events = [];
  for (let at = 14, track = 0; at + 8 <= file.byteLength; at += 8 + file.getUint32(at + 4), track++) {
    events = events.concat([...trackEvents(new Uint8Array(buffer, at + 8, file.getUint32(at + 4)), track)]);
  }
  const [notes, held] = [[], new Map()];
  let [tick, seconds, secondsPerBeat] = [0, 0, 0.5];
  for (const event of events.sort((a, b) => a.tick - b.tick)) {
    seconds += ((event.tick - tick) * secondsPerBeat) / ticksPerBeat;
    tick = event.tick;
    const key = `${event.track} ${event.channel} ${event.pitch}`;
    if (event.secondsPerBeat) secondsPerBeat = event.secondsPerBeat;
    else if (event.velocity) held.set(key, [...(held.get(key) ?? []), { ...event, start: seconds }]);
    else if (held.get(key)?.length) notes.push({ ...held.get(key).shift(), end: seconds });
  }
  return notes;
}
