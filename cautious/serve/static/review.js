"use strict";
const POLL_MS = 2000, SEEN_MS = 450, SLOW_MS = 1000, MATCHES = 8;
const given = JSON.parse(sessionStorage.getItem("given") ?? "[]"); // The ids that this reviewer has labelled, for undo.
let item = null, labels = [], busy = false, seenAt = 0, offline = false, lastTurn = null, polling = false;
const reviewer = () => $("reviewer").value.trim();
const signed = (path) => `${path}${path.includes("?") ? "&" : "?"}reviewer=${encodeURIComponent(reviewer())}`;
const titled = (label) => (label === null ? "of no class" : `“${label}”`);
const say = (text) => { $("message").textContent = text; };

// One step at a time. `work` changes something, and `then` shows what follows; each fails in its own words.
async function step(work, what, then = show) {
  if (busy) return;
  busy = true;
  document.activeElement?.blur(); // Or Enter would press the same button for the next photo.
  const slow = setTimeout(() => report("Waiting for the server…"), SLOW_MS);
  let done = !work;
  try {
    await work?.();
    done = true;
    await then();
    report("");
  } catch (error) {
    offline = done;
    const outcome = done ? (work ? `${what} was saved, but the next photo could not be loaded. ` : "")
      : error.unsure ? `${what} may not have been saved. It is safe to try again. ` : `${what} was not saved. `;
    report(error.message && outcome + error.message, ...(error.buttons ?? []));
    if (error.status === 404) display(null);
  }
  clearTimeout(slow);
  sessionStorage.setItem("given", JSON.stringify(given.slice(-100)));
  $("undo").disabled = !given.length;
  busy = false;
  if ($("labelled").open) listLabels();
}

function choice(key, text, label, photos = []) {
  const images = photos.map((src) => make("img", { src, alt: "" }));
  return make("button", { className: "choice", onclick: () => choose(label) },
    key && make("kbd", {}, key), make("span", {}, text),
    images.length > 0 && make("span", { className: "photos" }, ...images));
}

function showProgress(progress) {
  const folder = "total" in progress;
  $("waiting").textContent = !folder ? `${count(progress.waiting)} waiting`
    : `${count(progress.labelled)} of ${count(progress.total)} labelled, and ${progress.done ? "none" : `about ${count(progress.waiting)}`} left for you`;
  $("done").hidden = Boolean(item);
  $("done").textContent = progress.fault ? `The table could not be finished: ${progress.fault}`
    : progress.done ? `The table is written. The model labelled the other ${count(progress.total - progress.labelled)}.`
      : progress.waiting ? "Other reviewers have the photos that wait."
        : folder ? "The table is being written." : "No image is waiting. New ones will appear here.";
  if (!folder) watchStatus();
}

function display(next) {
  item = next;
  $("item").hidden = !item;
  $("skip").disabled = !item;
  if (!item) return;
  $("item").dataset.id = item.id;
  $("marking").hidden = !item.heat;
  $("marked").onchange = () => {
    $("image").src = ($("marked").checked ? item.heat : null) ?? item.image ?? "data:,";
  };
  $("marked").onchange();
  const earlier = "label" in item ? `: ${item.reviewer || "someone"} labelled it as ${titled(item.label)}` : "";
  $("name").textContent = (item.name ?? `Input ${item.id}`) + earlier;
  $("candidates").replaceChildren(...item.candidates.map(
    (one, place) => choice(`${place + 1}`, one.name, one.label, one.photos)));
  $("search").value = "";
  $("matches").replaceChildren();
  seenAt = performance.now() + SEEN_MS;
}

async function show(id) {
  const reply = await ask(signed(id === undefined ? "review" : `review?id=${id}`));
  offline = false;
  display(reply.item);
  showProgress(reply);
  scrollTo(0, 0);
}

// A second tap or key must not reach a photo that has only just appeared.
const seen = () => item && performance.now() >= seenAt;

function choose(label, replace = false) {
  if (!seen()) return;
  step(async () => {
    const { id } = item;
    const saved = await ask("feedback", "POST", { id, label, reviewer: reviewer(), replace }).catch((error) => {
      if (error.status === 409) {
        error.buttons = [make("button", { id: "replace", onclick: () => choose(label, true) }, `Replace it: this is ${titled(label)}`),
          make("button", { id: "keep", onclick: () => step() }, "Keep theirs")];
      }
      throw error;
    });
    given.push(id);
    display(null);
    say(`Saved as ${saved.new_class ? "the new class " : ""}${titled(saved.label)}.`);
  }, "The label");
}

function skip() {
  if (!seen()) return;
  step(async () => {
    await ask("skip", "POST", { id: item.id, reviewer: reviewer() });
    display(null);
    say("Skipped. It will come back.");
  }, "The skip");
}

function undo() {
  if (!given.length) return;
  step(async () => {
    await ask(signed(`feedback/${given.at(-1)}`), "DELETE").catch((error) => {
      if (error.status === 409 || error.status === 404) given.pop();
      throw error;
    });
    given.pop();
    display(null);
    say("Your last label was withdrawn.");
  }, "The undo");
}

async function listLabels(older = false) {
  const search = $("find").value.trim();
  const rows = await ask(`history?search=${encodeURIComponent(search)}${older ? `&before=${lastTurn}` : ""}`).catch((error) => report(error.message));
  if (!rows || search !== $("find").value.trim()) return;
  const cards = rows.map((row) => make("button", { title: row.name ?? "", onclick: () => step(null, "", () => show(row.id)) },
    row.image && make("img", { src: row.image, alt: "" }), make("b", {}, row.label ?? "No class"),
    make("span", { className: "quiet" }, row.name ?? `Input ${row.id}`), make("span", { className: "quiet" }, row.reviewer)));
  $("history")[older ? "append" : "replaceChildren"](...cards);
  lastTurn = rows.at(-1)?.turn;
  $("older").hidden = rows.length < 24;
}

// Enter takes only the label that was typed in full. Any other takes a click or an arrow key.
function search() {
  const typed = $("search").value.trim(), wanted = typed.toLowerCase();
  const rank = (one) => ([one.name, one.label].some((text) => text.toLowerCase() === wanted) ? -1 : one.name.toLowerCase().indexOf(wanted));
  const found = typed ? labels.filter((one) => one.name.toLowerCase().includes(wanted)) : [];
  const buttons = found.sort((a, b) => rank(a) - rank(b)).slice(0, MATCHES)
    .map((one, place) => Object.assign(choice(place || rank(one) >= 0 ? null : "Enter", one.name, one.label), place || rank(one) >= 0 ? {} : { id: "exact" }));
  if (typed && !found.some((one) => rank(one) < 0)) {
    buttons.push(Object.assign(choice(null, `Add the new class “${typed}”`, typed), { id: "new" }));
  }
  $("matches").replaceChildren(...buttons);
}

async function poll() {
  if (busy || polling || !$("login").hidden) return;
  polling = true;
  try {
    const wasOffline = offline, reply = await ask(signed(item ? "progress" : "review"));
    if (!busy && !item && reply.item) display(reply.item);
    showProgress(reply);
    offline = false;
    if (wasOffline) report("");
  } catch (error) {
    if ($("problem").hidden) report(error.message);
    offline ||= $("problem").textContent === error.message;
  }
  polling = false;
}

$("reviewer").value = new URLSearchParams(location.search).get("reviewer") ?? sessionStorage.getItem("reviewer")
  ?? `reviewer ${Math.random().toString(36).slice(2, 6)}`;
($("reviewer").onchange = () => sessionStorage.setItem("reviewer", reviewer()))();
$("search").oninput = search;
$("search").onfocus = () => ask("labels").then((all) => { labels = all; search(); }, (error) => report(error.message));
$("none").onclick = () => choose(null);
$("skip").onclick = skip;
$("undo").onclick = undo;
$("labelled").ontoggle = $("find").oninput = () => $("labelled").open && listLabels();
$("older").onclick = () => listLabels(true);
$("login").onsubmit = (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", $("token").value.trim());
  step();
};
document.onkeydown = (event) => {
  if (event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
  const key = event.key.toLowerCase(), listed = [$("search"), ...$("matches").children];
  if (listed.includes(event.target) && (key === "arrowdown" || key === "arrowup")) {
    event.preventDefault();
    listed[listed.indexOf(event.target) + (key === "arrowdown" ? 1 : -1)]?.focus();
  } else if (event.target === $("search")) {
    if (key === "enter") $("exact") ? $("exact").click() : say("No class has that very name. Choose one below, or add it.");
    if (key === "escape") $("search").blur();
  } else if (event.target.matches("input:not(#marked), select")) {
    // Typing elsewhere labels nothing.
  } else if (key === "/") {
    event.preventDefault();
    $("search").focus();
  } else if (key === "z") {
    undo();
  } else if ($("item").getBoundingClientRect().bottom < 100) {
    // Nor do keys reach a photo that has been scrolled away.
  } else if (key === "s") {
    skip();
  } else if (/^\d$/.test(key)) {
    (key === "0" ? $("none") : $("candidates").children[key - 1])?.click();
  }
};
onhashchange = () => takeKey() && step();
takeKey();
setInterval(poll, POLL_MS);
step().then(() => { seenAt = 0; });
