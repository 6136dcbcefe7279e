// The beginning of a text sample.

export const MOST_TEXT_BYTES = 50_000;

/** Stops fetching at the limit, however long the file is. */
export async function readText(reply) {
  const [reader, decoder] = [reply.body.getReader(), new TextDecoder()];
  let [text, room] = ["", MOST_TEXT_BYTES];
  for (let piece; room >= 0 && (piece = (await reader.read()).value); room -= piece.length) text += decoder.decode(piece.subarray(0, room), { stream: true });
  await reader.cancel();
  return { text, isCut: room < 0 };
}
