// A folder that was picked in the browser, as an archive of code.

export const MOST_BYTES = 32 * 2 ** 20;
export const MOST_FILES = 10_000;
const BLOCK = 512;

// All that `dalsegno/code/packing.py` leaves out, and whatever else is hidden.
const UNWANTED = /(^|\/)(\.[^/]*|__pycache__|node_modules|Thumbs\.db|[^/]*\.(egg-info|pyc|env|p12|pfx))(\/|$)/;
const MARKS_A_CACHE = /^(.+\/)(pyvenv\.cfg|CACHEDIR\.TAG|conda-meta\/.*)$/;
const PRIVATE_KEY = /^\s*(.*"private_key": *")?-----BEGIN [A-Z ]*PRIVATE KEY/s;

/** Of the files of an `<input webkitdirectory>`, the `{path, file}` of those that are code. No key leaves the machine. */
export async function codeIn(files) {
  const all = files.map((file) => ({ path: file.webkitRelativePath.replace(/^[^/]*\//, ""), file }));
  const caches = [...new Set(all.map(({ path }) => path.match(MARKS_A_CACHE)?.[1]).filter(Boolean))];
  const wanted = all.filter(({ path }) => !UNWANTED.test(path) && !caches.some((folder) => path.startsWith(folder)));
  if (wanted.length > MOST_FILES) return wanted; // which is refused, so none need be read
  const areKeys = await Promise.all(wanted.map(async ({ path, file }) => !path.endsWith(".py") && PRIVATE_KEY.test(await file.slice(0, 1024).text())));
  return wanted.filter((_, index) => !areKeys[index]).sort((a, b) => (a.path < b.path ? -1 : 1));
}

const encode = (text) => new TextEncoder().encode(text);
const octal = (value, digits) => value.toString(8).padStart(digits, "0");

function member(name, content, type) {
  const header = new Uint8Array(BLOCK);
  header.set(name.subarray(0, 100));
  const fields = { 100: "0000644", 108: octal(0, 7), 116: octal(0, 7), 124: octal(content.size, 11), 136: octal(0, 11), 148: " ".repeat(8), 156: type, 257: "ustar  " };
  for (const [offset, text] of Object.entries(fields)) header.set(encode(text), offset);
  const checksum = header.reduce((sum, byte) => sum + byte, 0);
  header.set(encode(`${octal(checksum, 6)}\0`), 148);
  return [header, content, new Uint8Array((BLOCK - (content.size % BLOCK)) % BLOCK)];
}

/** A GNU tar, with no times or owners, so that the same files have the same digest. */
export function archiveOf(code) {
  const parts = code.flatMap(({ path, file }) => {
    const name = encode(path);
    const longName = name.length > 100 ? member(encode("././@LongLink"), new Blob([name, "\0"]), "L") : [];
    return [...longName, ...member(name, file, "0")];
  });
  return new Blob([...parts, new Uint8Array(2 * BLOCK)]);
}

export async function digestOf(archive) {
  const hash = new Uint8Array(await crypto.subtle.digest("SHA-256", await archive.arrayBuffer()));
  return `sha256:${[...hash].map((byte) => byte.toString(16).padStart(2, "0")).join("")}`;
}
