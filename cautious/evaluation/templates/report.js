"use strict";
// Every figure was worked out beforehand, for each notch of the slider. Text is only ever set as text.
const state = JSON.parse(document.getElementById("state").textContent);
const slider = document.getElementById("alpha");
const filters = document.getElementById("filters");
const DECISIONS = ["answer", "ambiguous", "unknown"];
const percent = (share) => `${(100 * share).toFixed(1)}%`;
const count = (number) => number.toLocaleString("en");

function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.filter((child) => child !== null));
  return element;
}

function support(row) {
  const [path, src] = state.supports[row];
  const title = path ?? `training row ${row}`;
  return src ? make("img", { src, title, alt: title }) : make("span", { className: "quiet", title }, `#${row}`);
}

function build(card) {
  const parts = {
    decision: make("div", { className: "decision" }),
    truth: make("div", {}),
    more: make("div", { className: "quiet" }),
    labels: card.labels.map((label) => {
      const p = make("div", { className: "quiet" }, `p = ${label.p.toFixed(2)}`);
      const text = make("div", {}, make("b", {}, label.name), p);
      return make("div", { className: "label" }, text, ...label.supports.map(support));
    }),
  };
  const name = make("div", { className: "quiet", title: card.path }, card.path.split("/").slice(-2).join("/"));
  const image = card.image && make("img", { src: card.image, alt: "" });
  const head = make("div", { className: "head" }, image, make("div", {}, parts.decision, parts.truth, name));
  return { card, ...parts, element: make("article", {}, head, ...parts.labels, parts.more) };
}

function verdict(notch) {
  const promise = `The model promises that at least ${percent(notch.promised)} of sets hold the true label, `
    + "for inputs like those it was calibrated on.";
  if (notch.coverage === undefined) {
    return `${promise} It answered ${percent(notch.answer_rate)} of these inputs; a person should look at the rest.`;
  }
  const [low, high] = notch.interval;
  const judgement = high < notch.promised ? "That is below the promise, by more than the size of this batch explains."
    : notch.coverage < notch.promised ? "That is within sampling error of the promise." : "The promise is kept.";
  return `${promise} Here ${percent(notch.coverage)} did (95% interval ${percent(low)} to ${percent(high)}). `
    + `${judgement} Wrong answers: ${count(notch.wrong_answers)}.`;
}

function showFigures(notch) {
  document.getElementById("alpha-value").textContent = notch.alpha ?? "by class";
  slider.setAttribute("aria-valuetext", notch.alpha ?? "by class");
  document.getElementById("verdict").textContent = verdict(notch);
  for (const tile of document.querySelectorAll("[data-figure]")) {
    const value = notch[tile.dataset.figure];
    tile.dataset.value = value;
    tile.textContent = tile.dataset.figure === "mean_size" ? value.toFixed(2) : percent(value);
  }
  for (const marker of document.querySelectorAll(".marker")) {
    marker.hidden = notch.alpha === null;
    marker.style.left = `${100 * notch.alpha}%`;
  }
  document.getElementById("worst")?.replaceChildren(...notch.worst.map(([name, n, covered, low, high]) => {
    const cells = [name, count(n), percent(covered), `${percent(low)} to ${percent(high)}`];
    return make("tr", {}, ...cells.map((cell) => make("td", {}, cell)));
  }));
}

function showCard(view, at) {
  const { card } = view;
  const decision = DECISIONS[card.decisions[at]];
  const missed = card.covered?.[at] === "0";
  view.element.className = `card ${decision}`;
  view.element.hidden = !["all", decision].includes(filters.decision.value) || (Boolean(filters.wrong?.checked) && !missed);
  view.decision.textContent = decision + (card.sizes[at] === 0 ? ": empty set" : card.novel ? ": novel" : "");
  view.truth.textContent = card.truth === null ? "" : `truly ${card.truth}${missed ? ", missed" : ""}`;
  view.truth.className = missed ? "missed" : "";
  view.labels.forEach((row, place) => { row.hidden = card.labels[place].member[at] === "0"; });
  const more = card.sizes[at] - view.labels.filter((row) => !row.hidden).length;
  view.more.textContent = more ? `and ${count(more)} more` : "";
}

function update() {
  showFigures(state.notches[slider.value]);
  views.forEach((view) => showCard(view, Number(slider.value)));
  const shown = views.filter((view) => !view.element.hidden).length;
  document.getElementById("shown").textContent = `${count(shown)} of ${count(views.length)} shown.`;
}

const views = state.cards.map(build);
document.getElementById("gallery").append(...views.map((view) => view.element));
slider.addEventListener("input", update);
filters.addEventListener("input", update);
update();
