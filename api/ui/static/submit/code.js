// How code reaches the form: as that of an earlier run, or as a folder that is uploaded here.

import { dialog } from "../actions.js";
import { Refusal, request, viewer } from "../api.js";
import { element, h } from "../dom.js";
import { ago, bytes, counted, whole } from "../format.js";
import { methodOf, select } from "../widgets.js";
import { archiveOf, codeIn, digestOf, MOST_BYTES, MOST_FILES } from "./folder.js";

const RUNS_SEARCHED = 200;
const FILES_LISTED = 200;
const SPEC_FILE = /^run\.ya?ml$/;

export class CodeShelf {
  #runs = new Map(); // by digest, the newest that has it
  #files = new Map(); // by digest, the paths of its Python files
  #isOpen = false;
  #wanted; // the digest whose files are to be listed
  #wake;

  constructor(page, draw) {
    let hasRuns = false;
    this.#wake = page.poll(async () => {
      if (this.#isOpen && !hasRuns) {
        const { items } = await page.get("/runs", { limit: RUNS_SEARCHED });
        for (const run of items) if (run.spec.code && !this.#runs.has(run.spec.code)) this.#runs.set(run.spec.code, run);
        hasRuns = true;
        draw();
      }
      const digest = this.#wanted;
      if (!digest || this.#files.has(digest)) return;
      const { items } = await page.get(`/code/${digest}/files`).catch((error) => (error instanceof Refusal ? { items: [] } : Promise.reject(error)));
      this.#files.set(digest, items.map((file) => file.path).filter((path) => path.endsWith(".py")));
      draw();
    }, 3);
  }

  /** None until they have been fetched. */
  pythonFiles(digest) {
    if (digest !== this.#wanted && /^sha256:[0-9a-f]{64}$/.test(digest)) {
      this.#wanted = digest;
      this.#wake();
    }
    return this.#files.get(digest) ?? [];
  }

  /** `choose` gets a digest, and the run that it is from, if any. `adopt`, if given, gets a folder's own spec and the digest instead. */
  picker(digest, choose, adopt) {
    if (!viewer.run_code) return h("p.problem.warn", "Your token may not run code. An admin can make one that may.");
    if (!this.#isOpen) this.#wake();
    this.#isOpen = true;
    const chosen = this.#runs.get(digest);
    const options = [...this.#runs].map(([one, run]) => [one, `${run.name} · ${methodOf(run)} · ${run.owner}, ${ago(run.created_at)}`]);
    const onchange = ({ target: { value } }) => choose(value, this.#runs.get(value));
    const upload = crypto.subtle ? { onclick: () => pickFolder(choose, adopt) } : { disabled: true, title: "This needs https or localhost; `dalsegno submit` uploads from anywhere" };
    return h(
      "div.toolbar",
      h("button", { type: "button", ...upload }, "Upload a folder…"),
      options.length > 0 && select({ "aria-label": "From an earlier run", value: chosen ? digest : "", onchange }, [["", "From an earlier run…"], ...options]),
      chosen && h("a.link", { href: `/ui/submit?like=${chosen.id}` }, "Start from its spec"),
    );
  }
}

function pickFolder(choose, adopt) {
  element("input", { type: "file", webkitdirectory: true, onchange: (event) => offer([...event.target.files], choose, adopt) }).click();
}

async function offer(files, choose, adopt) {
  const code = await codeIn(files);
  const archive = archiveOf(code);
  const listing = (some) => h("pre.listing", { tabindex: 0 }, some.map(({ path, file }) => `${bytes(file.size).padStart(8)}  ${path}\n`));
  const size = `${counted(code.length, "file")}, ${bytes(archive.size)} when packed`;
  if (!code.length) return dialog("This folder holds no code", h("p", "Hidden files, keys, caches and environments are left out."));
  if (archive.size > MOST_BYTES || code.length > MOST_FILES) {
    const advice = `It holds ${size}, and the limit is ${whole(MOST_FILES)} files of ${MOST_BYTES >> 20} MiB. Move away what is no code. The largest:`;
    return dialog("This folder is too large", [h("p", advice), listing(code.toSorted((a, b) => b.file.size - a.file.size).slice(0, 5))]);
  }
  const spec = adopt && code.find(({ path }) => SPEC_FILE.test(path));
  async function act({ withSpec }) {
    const digest = await digestOf(archive).catch(() => Promise.reject(new Refusal(0, { detail: "A file has changed since it was picked; pick the folder again." })));
    await request("PUT", `/code/${digest}`, { body: archive, headers: { "Content-Type": "application/x-tar" }, seconds: 600 });
    await (withSpec ? adopt(spec.file, digest) : choose(digest));
  }
  const content = [
    h("p", `${size}. Everyone who can sign in can read them.`),
    listing(code.slice(0, FILES_LISTED)),
    h("small", `Left out as hidden, keys, caches or environments: ${counted(files.length - code.length, "file")}. What git ignores is not left out.`),
    spec && h("label.line", h("input", { type: "checkbox", name: "withSpec", checked: true }), `Fill the empty fields from its ${spec.path}`),
  ];
  dialog("Upload this code?", content, { confirm: "Upload", act });
}
