// Step 4: start, pause and resume a run, and watch the report.

import { action, call, changeIn, flagHint, runEnded } from "./api.js";
import { credentials } from "./credentials.js";
import { button, counted, field, fill, h, heading, note, notice, refill } from "./dom.js";
import { go, job, save } from "./job.js";

// The one piece of HTML that the page takes: the report, which the server's template has escaped.
const rules = { createHTML: (html) => html };
const reportPolicy = globalThis.trustedTypes?.createPolicy("report", rules) ?? rules;

const BETWEEN_CHARTS = 5000;
const FIGURES = "section > header, section > .card:has(.lead)";

export async function run(place) {
  const [title, controls, report] = [h("div", { role: "status" }), h(".stack"), h(".stack.report")];
  let secrets = credentials(Object.fromEntries(Object.entries(job.variables).filter(([, where]) => !where)));
  const drawn = new Map();
  const leaving = new AbortController();
  addEventListener("hashchange", () => leaving.abort(), { once: true });
  let timer, isAwaited, chartsDue = 0, looks = 0, tookBefore = 0;

  /** Only what has changed is drawn again, so that a selection or a half-typed field stays. */
  function update(element, facts, children) {
    if (drawn.get(element) !== JSON.stringify(facts)) refill(element, children());
    drawn.set(element, JSON.stringify(facts));
  }

  async function look() {
    if (!place.isConnected) return;
    const [began, number] = [performance.now(), ++looks];
    const now = await call("progress", { job: job.name }).catch((error) => ({ lost: !error.kind, fault: error.message }));
    if (!place.isConnected || number !== looks) return; // a later look knows better
    clearTimeout(timer);
    const { report: html, ...facts } = now.running ? { ...now, retriable: 0, held: 0, failed_replies: false } : now;
    const words = wordsFor(now);
    update(title, words, () => heading(...words));
    update(controls, facts, () => (now.lost ? [] : controlsFor(now)));
    const isNew = !(html || now.running || now.ending || now.fault || secrets.card);
    if (now.running && began < chartsDue) {
      // Drawing the charts is most of what the tab costs the run.
      const figures = parsed(html).querySelectorAll(FIGURES);
      report.querySelectorAll(FIGURES).forEach((old, n) => figures[n] && old.replaceWith(figures[n]));
      drawn.delete(report);
    } else {
      update(report, [html, isNew], () => (isNew ? plan() : [...parsed(html ?? "").children]));
      chartsDue = now.running && report.querySelector(".charts") ? began + BETWEEN_CHARTS : 0;
    }
    if (now.ours && !isAwaited) awaitTheEnd();
    // On a busy machine, or if every look is costly, look less often. One slow look is a count, and is rare.
    const took = performance.now() - began;
    const wait = Math.max(now.running ? (html ? 2000 : 1000) : 4000, 100 * Math.min(took, tookBefore));
    tookBefore = took;
    if (!now.lost) timer = setTimeout(whenSeen, Math.min(wait, 10_000));
  }

  async function awaitTheEnd() {
    isAwaited = true;
    await runEnded(job.name, leaving.signal).then(look, () => {}); // the next look says what went wrong
    isAwaited = false;
  }
  const whenSeen = () => (document.hidden ? document.addEventListener("visibilitychange", look, { once: true }) : look());

  const start = (label, how, style) => Object.assign(button(label, action("Starting…", async () => {
    await secrets.keep();
    await call("run", { job: job.name, how });
    secrets.card = null;
    await look();
  }), style), { id: how ?? "go" });
  const pause = action("Pausing…", () => call("pause", { job: job.name }).then(look));

  function controlsFor(now) {
    if (now.fault) return notice("failed", "What to mend", now.fault, flagHint(now.fault));
    const notices = now.notices.length && notice("limit", "While it ran", now.notices.join("\n"));
    if (now.running) {
      const properties = { id: "go", onclick: pause, ariaDisabled: `${now.pausing}` };
      return [now.ours && h(".row", {}, h("button", properties, now.pausing ? "Pausing…" : "Pause")), notices];
    }
    const isHalted = ["refused", "stopped", "crashed"].includes(now.ending) && now.message;
    if (isHalted && changeIn(now.message)) {
      return notice("limit", "Keep the old replies, or start over?", changeIn(now.message),
        h(".row", {}, start("Start over", "fresh", "primary"), start("Keep the finished keys", "keep")));
    }
    if (isHalted && /credential/i.test(now.message) && !secrets.card) secrets = credentials(job.variables);
    const isFinished = now.finished;
    const again = now.retriable ? `Retry ${counted(now.retriable, "failed key")}` : "Run again";
    const label = isFinished ? again : ["interrupted", "killed", "stopped"].includes(now.ending) ? "Resume" : "Run";
    const download = (name, n) => h(`a.button.${isFinished && !n ? "primary" : ""}`,
      { href: `download?${new URLSearchParams({ job: job.name, name })}` }, `Download ${name.split("/").pop()}`);
    return [
      isHalted && notice("failed", "What happened", now.message, flagHint(now.message)),
      isHalted && now.retriable && job.steps.includes("trial") && h(".row", {},
        button("Look at the failed rows", lookAtFailures),
        note("A trial shows their replies, and may offer the setting that they need.")),
      secrets.card,
      h(".row", {}, isFinished && now.results.map(download), start(label, null, isFinished ? "" : "primary")),
      now.ending === "finished" && now.summary && h("p.note.message", {}, now.summary),
      isFinished && now.retriable && now.failed_replies && job.steps.includes("trial") && h(".row", {},
        button("Look at the failed rows", lookAtFailures),
        note("If the API just found nothing for them, you can say so there. They are then kept, with blanks.")),
      now.gathered_in && note(`It names files outside this folder, so all that it writes goes to ${now.gathered_in}.`),
      now.held && notice("in_doubt", `${counted(now.held, "call")} may have taken effect`,
        "A call that changes something is never repeated unasked. Check with the service first.",
        h(".row", {}, start("I have checked: send again", "resend"))),
      notices,
      !isFinished && job.steps.includes("request") && pace(),
      isFinished && h("details", {}, h("summary", {}, "Need fresh replies?"),
        h(".row", {},
          start("Start over", "fresh"),
          note("The saved replies are set aside, and every call that is safe to repeat is made again."),
        )),
    ];
  }

  fill(place, title, controls, report);
  await look();
}

function lookAtFailures() {
  job.wantsTrial = true;
  go("trial");
}

function wordsFor({ lost, fault, running, ours, stopping, ending, finished, output, results, retriable, held }) {
  const saved = "Every finished key is saved, and will not be called again.";
  if (lost) return ["Not connected", fault];
  if (fault) return ["This job cannot run yet", "Nothing was sent."];
  if (running && !ours) return ["Running elsewhere", "It was started outside this page. To pause it, press Ctrl-C there."];
  if (stopping) return ["Pausing", "The calls that are under way get a few seconds to finish."];
  if (running) return ["Running", "You can close this tab: the run goes on."];
  if (ending === "refused") return ["The run did not start", "Nothing was sent."];
  if (ending === "stopped" || ending === "crashed") return ["The run stopped early", saved];
  if (ending === "killed") return ["The last run was cut off", saved];
  if (ending === "interrupted") return ["Paused", saved];
  const destination = output ? `The result goes to ${output}. ` : "";
  if (!finished) return ["Ready to run", `${destination}You can pause at any time, and lose nothing.`];
  if (retriable + held) return ["Finished, with errors", "The keys that are not done are listed below, by cause."];
  return ["Finished", results.length ? "The result is in the folder, and you can download it here." : "Every key is done."];
}

/** The dry run. Of a job that has code of its own, only on request. */
function plan() {
  const text = h("p.message", {}, "Looking…");
  const ontoggle = () => call("plan", { job: job.name })
    .then((said) => fill(text, h("code", {}, said)), (error) => fill(text, error.message));
  const open = job.steps.includes("request") || job.text === null;
  return h("details", { ontoggle, open }, h("summary", {}, "What a run will do"), h(".card", {}, text));
}

function pace() {
  const setting = (name, label, properties, read) => {
    const onchange = action("Saving…", ({ target }) => save({ [name]: target.value ? read(target.value) : null }));
    return field(label, h("input", { id: name, value: [job.settings[name] ?? []].flat().join(", "), onchange, ...properties }));
  };
  return h("details", {}, h("summary", {}, "Does the API state a limit?"),
    h(".row.fields", {},
      setting("rate", "Most calls in a period", { placeholder: "such as 600/min" }, (text) => text.split(/, /)),
      setting("concurrency", "Most calls at once", { type: "number", min: 1, placeholder: "64" }, Number),
      note("Without one, the run finds the limit by itself."),
    ),
  );
}

function parsed(html) {
  const { body } = new DOMParser().parseFromString(reportPolicy.createHTML(html), "text/html");
  for (const part of body.querySelectorAll("[data-share]")) part.style.flexGrow = part.dataset.share;
  return body;
}
