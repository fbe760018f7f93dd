"use strict";
const POLL_MS = 2000, MATCHES = 8;
const given = []; // The ids that this page has labelled, for undo.
let item = null, labels = [], busy = false;

async function ask(path, method = "GET", body = undefined) {
  const token = sessionStorage.getItem("token");
  const headers = { "content-type": "application/json", ...(token && { authorization: `Bearer ${token}` }) };
  const response = await fetch(path, { method, headers, body: body && JSON.stringify(body) });
  $("login").hidden = response.status !== 401;
  const reply = await response.json();
  if (response.status === 401) throw new Error(token ? "That is not the server's token." : "");
  if (!response.ok) throw Object.assign(new Error(reply.detail), { status: response.status });
  return reply;
}

// One step at a time, so that a second key press cannot label an image that nobody has seen.
async function step(work) {
  if (busy) return;
  busy = true;
  let problem = "";
  try {
    await work();
  } catch (error) {
    problem = error instanceof TypeError ? "The server cannot be reached. Nothing was saved." : error.message;
    if (error.status === 404) item = null;
  }
  $("problem").textContent = problem;
  $("problem").hidden = !problem;
  $("undo").disabled = !given.length;
  busy = false;
}

function choice(key, text, label, photos = []) {
  const images = photos.map((src) => make("img", { src, alt: "" }));
  return make("button", { className: "choice", onclick: () => choose(label, text) },
    key && make("kbd", {}, key), make("span", {}, text),
    images.length > 0 && make("span", { className: "photos" }, ...images));
}

async function show(id) {
  const reply = await ask(id === undefined ? "review" : `review?id=${id}`);
  if (!reply.item && id !== undefined) return show();
  item = reply.item;
  $("waiting").textContent = `${count(reply.waiting)} waiting`;
  $("done").hidden = Boolean(item);
  $("item").hidden = !item;
  if (!item) return;
  $("item").dataset.id = item.id;
  $("image").src = item.image ?? "data:,";
  $("name").textContent = item.name ?? `Input ${item.id}`;
  $("candidates").replaceChildren(...item.candidates.map(
    (one, place) => choice(`${place + 1}`, one.name, one.label, one.photos)));
  $("search").value = "";
  $("search").blur();
  $("matches").replaceChildren();
  scrollTo(0, 0);
}

function choose(label, text) {
  return step(async () => {
    if (!item) return;
    const saved = await ask("feedback", "POST", { id: item.id, label });
    given.push(item.id);
    item = null;
    $("message").textContent = saved.label === null ? "Saved as belonging to no class."
      : saved.new_class ? `Saved as the new class “${saved.label}”.` : `Saved as “${text}”.`;
    await show();
  });
}

function undo() {
  return step(async () => {
    if (!given.length) return;
    await ask(`feedback/${given.at(-1)}`, "DELETE");
    $("message").textContent = "The last label was withdrawn.";
    await show(given.pop());
  });
}

function search() {
  const typed = $("search").value.trim(), wanted = typed.toLowerCase();
  const rank = (one) => (one.name.toLowerCase() === wanted ? -1 : one.name.toLowerCase().indexOf(wanted));
  const found = typed ? labels.filter((one) => one.name.toLowerCase().includes(wanted)) : [];
  const buttons = found.sort((a, b) => rank(a) - rank(b)).slice(0, MATCHES)
    .map((one, place) => choice(place ? null : "Enter", one.name, one.label));
  // A new class takes a click or a Tab, so that a typing slip and Enter do not make one.
  if (typed && !found.some((one) => rank(one) < 0)) {
    buttons.push(Object.assign(choice(null, `Add the new class “${typed}”`, typed), { id: "new" }));
  }
  $("matches").replaceChildren(...buttons);
}

$("search").oninput = search;
$("search").onfocus = () => ask("labels").then((all) => { labels = all; search(); }, () => {});
$("none").onclick = () => choose(null);
$("undo").onclick = undo;
$("login").onsubmit = (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", $("token").value.trim());
  step(show);
};
document.onkeydown = (event) => {
  if (event.repeat || event.ctrlKey || event.metaKey || event.altKey || event.target === $("token")) return;
  if (event.target === $("search")) {
    if (event.key === "Enter") $("matches").querySelector(".choice:not(#new)")?.click();
    if (event.key === "Escape") $("search").blur();
  } else if (event.key === "/") {
    event.preventDefault();
    $("search").focus();
  } else if (event.key.toLowerCase() === "z") {
    undo();
  } else if (/^\d$/.test(event.key)) {
    (event.key === "0" ? $("none") : $("candidates").children[event.key - 1])?.click();
  }
};
setInterval(() => item || !$("login").hidden || step(show), POLL_MS);
step(show);
