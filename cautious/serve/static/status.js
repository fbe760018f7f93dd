"use strict";
// Whether the promise holds, teaching the model, and trying a photo.
const STATUS_MS = 10000, TONES = { kept: "good", broken: "bad", open: "unknown" };
const percent = (share) => `${+(100 * share).toFixed(1)}%`;
const bySite = () => ($("site").value ? `?by=${encodeURIComponent($("site").value)}` : "");
let watching = false;

function promiseLines(where, recent, health) {
  const about = {
    error_rate: [`at most ${percent(health.model.max_error_rate)} of answers are wrong`, "answers", "were wrong"],
    coverage: ["sets hold the true label", "sets", "missed it"],
  };
  return Object.keys(about).filter((name) => name in recent).map((name) => {
    const [promise, things, failed] = about[name], one = recent[name];
    const words = !one ? "cannot be checked until audits are labelled" : { kept: "holds", broken: "is broken", open: "needs more audits" }[one.verdict];
    const figures = one ? ` Of ${count(one.audits)} audited ${things}, ${percent(one.failed)} ${failed}. The limit is ${percent(one.allowed)}.` : "";
    return make("p", { className: `notice ${TONES[one?.verdict ?? "open"]}` }, `${where} promise that ${promise} `, make("b", {}, words), `.${figures}`);
  });
}

function plot(title, steps, value, limit) {
  const svg = (tag, attributes, ...children) => {
    const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
    for (const [name, one] of Object.entries(attributes)) element.setAttribute(name, one);
    element.append(...children);
    return element;
  };
  const points = steps.map((one, at) => [at, one[value]]).filter(([, share]) => share !== null);
  const top = value === "answered" ? 1 : Math.ceil(20 * Math.max(2 * limit, 0.05, ...points.map(([, share]) => share))) / 20;
  const x = (at) => 44 + 306 * (steps.length > 1 ? at / (steps.length - 1) : 0.5), y = (share) => 110 - 100 * share / top;
  const text = (left, down, anchor, words) => svg("text", { x: left, y: down, "text-anchor": anchor }, words);
  const when = (one) => new Date(1000 * one.time).toLocaleString("en", { month: "short", day: "numeric", hour: "numeric", minute: "2-digit" });
  const level = (share, kind) => [svg("path", { class: kind, d: `M44 ${y(share)}H350` }), text(40, y(share) + 4, "end", percent(share))];
  return make("figure", {}, make("figcaption", {}, title), svg("svg", { viewBox: "0 0 360 132", role: "img", "aria-label": title },
    ...level(0, "grid"), ...level(top, "grid"), ...(limit ? level(limit, "limit").slice(0, limit > top / 8 ? 2 : 1) : []),
    svg("polyline", { points: points.map(([at, share]) => `${x(at)},${y(share)}`).join(" ") }),
    ...points.map(([at, share]) => svg("circle", { cx: x(at), cy: y(share), r: 2.5 }, svg("title", {}, `${percent(share)} until ${when(steps[at])}`))),
    text(44, 128, "start", when(steps[0])), text(350, 128, "end", when(steps.at(-1)))));
}

async function showStatus() {
  const [health, steps] = await Promise.all([ask("health"), ask(`timeline${bySite()}`)]);
  const note = (text, tone = "") => make("p", { className: `notice ${tone}` }, text);
  const sites = Object.entries(health.sites ?? {}), skipped = health.audit?.skipped;
  const problems = health.problems.map((one) => note(`${one.why} ${one.remedy}`, ["broken", "failing"].includes(one.status) ? "bad" : ""));
  $("promises").replaceChildren(...problems, ...promiseLines("The", health.audit?.recent ?? {}, health),
    ...sites.flatMap(([name, site]) => (site.promise ? promiseLines(`At ${name}, the`, site.recent, health)
      : [note(`${name} has no promise, since the model has too few labels from there.`, "unknown")])),
    ...(health.steering?.raised ? [note("The model answers less than it did, because the audits showed too many errors. Teaching it can win those answers back.")] : []),
    ...(skipped ? [note(`${counted(skipped, "audit was", "audits were")} skipped. Until they are labelled, these figures may flatter the model.`)] : []));
  Object.assign($("brief"), { hidden: health.status === "ok", textContent: health.problems[0]?.why ?? "" });
  if ($("site").length !== sites.length + 1) {
    $("site").replaceChildren(make("option", { value: "" }, "all sites"), ...sites.map(([value]) => make("option", { value }, value)));
  }
  $("by").hidden = !sites.length;
  $("plots").replaceChildren(...(steps.length ? [plot("Wrong among the audited answers", steps, "error_rate", health.model.max_error_rate),
    plot("Answered", steps, "answered", 0)] : []));
  $("status").hidden = false;
}

function watchStatus() {
  if (watching) return;
  watching = true;
  const again = () => showStatus().catch(() => {}).then(() => setTimeout(again, STATUS_MS));
  again();
}

async function teach() {
  $("teach").disabled = true;
  $("taught").textContent = "The model is learning. You can go on labelling.";
  try {
    let state = await ask("teach", "POST");
    while (state.running) {
      await new Promise((resume) => setTimeout(resume, 300));
      state = await ask("teach");
    }
    $("taught").textContent = [state.message, ...(state.warnings ?? []).map((text) => `Note: ${text}`)].join(" ");
    await showStatus();
  } catch (error) {
    $("taught").textContent = `${error.message} The model may still be learning.`;
  }
  $("teach").disabled = false;
}

async function tryPhoto(file) {
  if (!file || $("status").hidden) return;
  $("tried").textContent = "Deciding…";
  $("tried").scrollIntoView({ block: "center" });
  const words = await ask(`try${bySite()}`, "POST", file).then((made) => (made.decision === "answer" ? `The answer is “${made.answer}”.`
    : `It would go to a person. ${made.reason} The best guess is “${made.best}”.`), (error) => error.message);
  Object.assign($("tried"), { className: "notice unknown", textContent: `${file.name}: ${words}` });
}

$("site").onchange = showStatus;
$("teach").onclick = teach;
$("file").onchange = () => tryPhoto($("file").files[0]);
document.ondragover = (event) => event.preventDefault();
document.ondrop = (event) => {
  event.preventDefault();
  tryPhoto(event.dataTransfer.files[0]);
};
