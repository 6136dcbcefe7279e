// Which samples of two sets were made from the same prompt, and so may stand side by side.

import { byName } from "../format.js";

/** A set's pieces. The files of one, such as a .mid with its .png and .wav, differ only in their suffix. */
export function piecesOf(set) {
  const byStem = Map.groupBy(set?.samples ?? [], (sample) => sample.name.replace(/\.\w+$/, ""));
  const said = (files, what) => files.find((file) => file[what])?.[what];
  return [...byStem].map(([name, files]) => ({ name, files, prompt: said(files, "prompt"), caption: said(files, "caption") })).sort((a, b) => byName(a.name, b.name));
}

/** An evaluation and a run digest their data in different ways, so between those two only its place tells. */
export function haveOtherData(a, b) {
  const haveDigests = a.data_digest && b.data_digest && !a.evaluation_id === !b.evaluation_id;
  return haveDigests ? a.data_digest !== b.data_digest : a.measured_on !== b.measured_on;
}

/** Rows of a piece from each set, or null for the one that has nothing of that prompt. */
export function paired(a, b) {
  const isOtherData = a && b && haveOtherData(a, b);
  // A caption may tell what the model made, so one that differs proves nothing while the data is the same.
  function isAlike(ours, theirs) {
    if (ours.prompt && theirs.prompt) return ours.prompt === theirs.prompt && ours.name === theirs.name;
    return ours.name === theirs.name && (!isOtherData || Boolean(ours.caption && ours.caption === theirs.caption));
  }
  const rest = new Set(piecesOf(b));
  const rows = piecesOf(a).map((ours) => {
    const theirs = [...rest].find((one) => isAlike(ours, one)) ?? null;
    rest.delete(theirs);
    return [ours, theirs];
  });
  return [...rows, ...[...rest].map((theirs) => [null, theirs])];
}
