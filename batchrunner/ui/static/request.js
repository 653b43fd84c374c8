// Step 2: a pasted request becomes fields, and columns are clicked into them.

import { action, call } from "./api.js";
import { credentials } from "./credentials.js";
import { button, fill, h, heading, note } from "./dom.js";
import { changed, go, job, keySettings, save } from "./job.js";

const PLACEHOLDER = /(?<![${])\{[^\s{}"\\@]/;
const WHOLE_VALUE = /^[^{]*$/gs;
const JSON_STRING = /(?<=:\s*")[^"{]*(?=")/g;
const ID_IN_A_PATH = /(?<=[^/]\/)(?:[^/{]*\d[^/{]*?(?=\/)|[^/{]+?(?=(\.(?:json|geojson|csv|xml))?$))/g;
const OF_A_SEARCH = /^(q|query|search|text|term|singleline|.*address.*|location|name|.*id)$/i;
const OF_AN_OPTION = /^(f|format|output|lang|language|limit|size|v|version|Header .*)$/i;
const EXAMPLE = "curl 'https://api.example.com/search?q=10+Downing+Street' -H 'Authorization: Bearer …'";

export async function request(place) {
  const { columns = [], unusable } = job.settings.keys ? await call("keys", { keys: keySettings() }) : {};
  const pasted = h("textarea", { rows: 4, spellcheck: false, placeholder: EXAMPLE, ariaLabel: "A curl command or an address" });
  const body = h(".stack");
  const read = action("Reading the request…", async () => {
    const draft = await call("draft", { pasted: pasted.value, keys: keySettings(), job: job.name });
    pasted.value = ""; // it may hold a credential
    draw(draft);
    body.querySelector(".target").focus();
  });

  function draw({ settings, variables, notes = [] }) {
    const paste = h(".stack", {},
      pasted,
      h(".row", {},
        button("Use this request", read, settings.url ? "" : "primary"),
        note("An API key or password in it is taken out, and never written to the job file."),
      ),
    );
    if (!settings.url) return fill(body, h(".card", {}, paste));
    const { parts, values } = fieldsOf(structuredClone(settings));
    const secrets = credentials(variables);
    const proceed = action("Saving…", async () => {
      if (!job.name && columns.length && !PLACEHOLDER.test(JSON.stringify(values()))) {
        throw new Error("Every row would send the same request. Click the field that should change, then a column.");
      }
      await secrets.keep();
      await save(job.name ? changed(values()) : { ...keySettings(), ...values() });
      job.wantsTrial = true;
      go("trial");
    });
    fill(body,
      h(".card.stack", {}, chips(columns, parts), unusable && note(unusable), parts, notes.length && h("div", {}, notes.map((each) => note(each)))),
      secrets.card,
      h("details", {}, h("summary", {}, "Paste another request"), h(".card", {}, paste)),
      h(".row", {}, button(job.settings.keys ? "Next: try five rows" : "Next: try it", proceed, "primary")),
    );
  }

  const where = "Paste an address, or a curl command from the API’s docs, or your browser’s “Copy as cURL” or “Copy as PowerShell”.";
  fill(place, heading("What should be asked?", where), body);
  draw(job);
}

/** A field for each part of the request. `values` gives the settings as they now stand. */
function fieldsOf(settings) {
  const [, base, query] = settings.url.match(/^([^?]*)(?:\?(.*))?$/s);
  const url = { base };
  const pairs = query?.split("&").map((pair) => pair.split(/(?<=^[^=]*=)/)) ?? [];

  function part(label, holder, name, tag = "input.code") {
    const value = `${holder[name] ?? ""}`;
    const oninput = ({ target }) => (holder[name] = target.value);
    const size = tag === "textarea" ? { rows: Math.min(14, value.split("\n").length + 1) } : {};
    const input = h(tag, { value, oninput, spellcheck: false, ...size });
    input.dataset.isWhole = holder === url || holder === settings ? "" : "yes";
    return h("label", {}, h("span", {}, label), input);
  }

  const each = (setting, label) => Object.keys(settings[setting] ?? {}).map((name) => part(label(name), settings[setting], name));
  const hasBody = ["json", "form", "body", "files"].some((name) => settings[name]);
  const parts = h(".parts", {},
    part(`URL (${settings.method ?? (hasBody ? "POST" : "GET")})`, url, "base"),
    pairs.map((pair) => part(pair[0].replace(/=$/, ""), pair, 1)),
    each("form", (name) => name),
    each("files", (name) => `File ${name}`),
    ["json", "body"].map((name) => settings[name] && part("Body", settings, name, "textarea")),
    each("headers", (name) => `Header ${name}`),
  );
  const inputs = [...parts.querySelectorAll("input, textarea")];
  const aim = (target) => inputs.forEach((input) => input.classList.toggle("target", input === target));
  parts.addEventListener("focusin", ({ target }) => aim(target));
  aim(likeliest(inputs));
  const joined = () => (pairs.length ? `?${pairs.map((pair) => pair.join("")).join("&")}` : "");
  return { parts, values: () => ({ ...settings, url: url.base + joined() }) };
}

/** The field that most likely changes with each row. The first is the URL itself. */
function likeliest(inputs) {
  const label = (input) => input.previousSibling.textContent;
  const isCredential = (input) => input.dataset.isWhole && input.value.includes("${");
  const open = inputs.slice(1).filter((input) => !isCredential(input) && !OF_AN_OPTION.test(label(input)));
  return inputs.find((input) => PLACEHOLDER.test(input.value)) ??
    open.find((input) => OF_A_SEARCH.test(label(input))) ?? open[0] ?? inputs[0];
}

function chips(columns, parts) {
  if (!columns.length) return null;
  const chip = (name) => button(name, () => insert(parts.querySelector(".target"), `{${name}}`), "chip");
  return h(".stack", {},
    h("div", {}, h("h2", {}, "Put your columns in"), note("Click the field that should change with each row, then a column.")),
    h(".row.chips", {}, columns.map(chip)),
  );
}

/** In place of the selection; or else of the example's value, if that is plain to see; or else at the cursor. */
function insert(input, placeholder) {
  let { value, selectionStart: start, selectionEnd: end } = input;
  if (start === end) {
    const example = input.dataset.isWhole ? WHOLE_VALUE : input.rows ? JSON_STRING : ID_IN_A_PATH;
    const isAtCursor = ({ index, 0: text, 1: ending = "" }) => index <= start && start <= index + (text + ending).length;
    const found = [...value.matchAll(example)].find(isAtCursor);
    if (found) [start, end] = [found.index, found.index + found[0].length];
    else if (value[start - 1] === "}" && !(input.rows && value[start] !== '"')) placeholder = `, ${placeholder}`;
  }
  input.setRangeText(placeholder, start, end, "end");
  input.dispatchEvent(new Event("input"));
  input.focus();
}
