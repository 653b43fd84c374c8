// Calls to the server, and what the page shows while one lasts or when it fails.

import { fill, note, notice } from "./dom.js";

const GONE = "batchrunner ui has ended, and any run is paused. Start it again and open the address that it prints.";
const BROKEN = "Something went wrong that should not. The window in which batchrunner ui runs has the details.";

async function post(address, body, signal) {
  const response = await fetch(`api/${address}`, { method: "POST", body, signal }).catch(() => null);
  if (!response || response.status === 403) throw new Error(GONE);
  const answer = await response.json().catch(() => ({ error: BROKEN }));
  if (!response.ok) throw Object.assign(new Error(answer.error), { kind: answer.kind });
  return answer;
}

export const call = (name, given = {}) => post(name, JSON.stringify(given));
export const upload = (file) => post(`upload?${new URLSearchParams({ name: file.name })}`, file);
export const runEnded = (job, signal) => post(`ended?${new URLSearchParams({ job })}`, null, signal);

/** Messages are those of the commands, which speak of flags. */
export function flagHint(message) {
  const [flag, name] = message?.match(/(?<![\w-])--([a-z][a-z-]+)/) ?? [];
  return flag && note(`${flag} is a setting. Under “Job file” below, it is written ${name.replaceAll("-", "_")} = …`);
}

/** What has changed, if the message asks whether to keep the old replies. The page has buttons for the rest. */
export const changeIn = (message) => message?.match(/^(.*)\nAdd --keep[^\n]*(.*)/s)?.slice(1).join("");

export function showFault(message) {
  const place = fill(document.getElementById("fault"), message && notice("failed", "That did not work", message));
  if (message) place.scrollIntoView({ block: "nearest" });
}

let queue = Promise.resolve();

/** An event handler that says what it is doing, and shows its error. Actions take turns. */
export function action(doing, work) {
  return (...given) => {
    queue = queue.then(async () => {
      const busy = fill(document.getElementById("busy"), doing);
      showFault();
      try {
        await work(...given);
      } catch (error) {
        showFault(error.message);
      }
      fill(busy);
    });
  };
}
