// Every set and outcome was worked out beforehand, for each notch of the slider.
const state = JSON.parse($("state").textContent);
const arrays = Object.fromEntries(Object.entries(state.arrays).map(([name, [size, text]]) => {
  const raw = atob(text), bytes = new Uint8Array(raw.length);
  for (let at = 0; at < raw.length; at++) bytes[at] = raw.charCodeAt(at);
  return [name, new { 1: Uint8Array, 2: Uint16Array, 4: Uint32Array }[size](bytes.buffer)];
}));
const { noun, classes, paths } = state;
const NOTCHES = state.notches.length, KEPT = arrays.labels.length / paths.length, PAGE = 48, LABELS = 4;
const labelled = "coverage" in state.notches[0];
const OUTCOMES = ["answered", "wrong", "ambiguous", "unknown"];
const WORDS = { answered: labelled ? "Right answer" : "Answer", wrong: "Wrong answer", ambiguous: "Ambiguous", unknown: "Unknown" };
const VERDICTS = { kept: ["good", "promise kept"], broken: ["bad", "promise broken"], open: ["unknown", "too few to tell"] };
const plain = (text) => text.toLowerCase().replaceAll("\\", "/");
const percent = (share, digits = 1) => `${+(100 * share).toFixed(digits)}%`;
let notch = state.start, matching = [], mistake = null, sorting = null;

const truthOf = (row) => arrays.truth[row] - 1;
const classOf = (row) => (labelled ? truthOf(row) : arrays.best[row]);
const outcomeOf = (row) => OUTCOMES[arrays.outcomes[row * NOTCHES + notch]];
const needsPerson = (row) => arrays.outcomes[row * NOTCHES + notch] > 1;
const isForeign = (row) => truthOf(row) >= state.n_classes;
const isMissed = (row) => labelled && !isForeign(row) && !(arrays.covered[row] >> notch & 1);

function setOf(row) {
  const found = [];
  for (let at = row * KEPT; at < (row + 1) * KEPT; at++) {
    if (arrays.members[at] >> notch & 1) found.push({ number: arrays.labels[at], percent: arrays.percents[at] });
  }
  return found;
}

const FILTERS = [
  ["all", "Outcome", () => true],
  ["person", "Need a person", needsPerson],
  ...OUTCOMES.filter((name) => labelled || name !== "wrong").map((name) => [name, WORDS[name], (row) => outcomeOf(row) === name]),
  ...(labelled ? [["missed", "Set missed the true label", isMissed]] : []),
  ...(state.n_unreadable ? [["unreadable", "Unreadable", () => false]] : []),
  ...(state.n_other ? [["foreign", "Of a class the model lacks", isForeign]] : []),
];

function link(text, outcome, number = "", other = null, className = "") {
  return make("button", { type: "button", className: `link ${className}`, onclick: () => {
    Object.assign($("outcome"), { value: outcome });
    Object.assign($("class"), { value: number });
    $("search").value = "";
    mistake = other;
    showInputs();
    $("shown").scrollIntoView();
    $("shown").focus({ preventScroll: true });
  } }, text);
}

function verdict(name, judged, promise, result) {
  const [tone, title] = VERDICTS[judged.verdict];
  const advice = {
    kept: "",
    open: `${judged.coverage < judged.promised ? "Chance alone could explain the gap." : "That is as good as promised, but it could be luck."} Test on about ${count(judged.enough)} labelled ${noun}s to be sure.`,
    broken: `Calibrate it on a random sample of labelled ${noun}s like these, with cautious calibrate MODEL --holdout DATA.`
      + (state.shifted ? "" : " Check the labels too, with cautious inspect."),
  }[judged.verdict];
  return make("p", { className: `notice ${tone}` }, make("b", {}, `${name}: ${title}`), `${promise} ${result} ${advice}`);
}

function verdicts(figures) {
  const found = [], { budget } = state, range = (ends) => ends.map((end) => percent(end)).join(" to ");
  if (budget) {
    const promise = budget.rate === null ? `The budget allows ${counted(budget.errors, "wrong answer")} in this batch, on average.`
      : `The model promises that at most ${percent(budget.rate)} of its answers are wrong.`;
    found.push(budget.verdict ? verdict("Error rate", budget, promise, `Here ${percent(1 - budget.coverage)} were, and the true share is likely `
      + `${range(budget.interval.map((end) => 1 - end).reverse())}.`) : make("p", {}, promise));
  }
  const promise = `The model promises that ${percent(figures.promised)} of its sets hold the true label.`;
  found.push(labelled
    ? verdict("Coverage", figures, promise, `Here ${percent(figures.coverage)} did, and the true share is likely ${range(figures.interval)}.`)
    : make("p", {}, `${promise} These ${noun}s have no labels, so that cannot be checked here.`));
  return found;
}

function showFigures() {
  const figures = state.notches[notch], person = figures.ambiguous + figures.unknown, answers = state.n - person;
  const level = figures.alpha === null ? "by class" : percent(1 - figures.alpha);
  $("level").textContent = level;
  $("slider").setAttribute("aria-valuetext", level);
  const left = person + state.n_unreadable;
  $("headline").textContent = `${count(left)} of ${counted(state.n + state.n_unreadable, noun)} ${left === 1 ? "needs" : "need"} a person`;
  const wrong = !labelled ? "" : !figures.wrong ? ", with no wrong answer"
    : `, with ${counted(figures.wrong, "wrong answer")} (${percent(figures.wrong / answers)})`;
  $("answers").textContent = answers ? `The model answered ${left ? "the other" : "all"} ${count(answers)}${wrong}.` : "The model answered none.";
  if (state.n_other) {
    const lacking = `${counted(state.n_other, noun)} of ${classes.length - state.n_classes > 1 ? "classes" : "a class"} that the model lacks`;
    $("others").replaceChildren(`These figures count ${lacking}. Any answer to those is wrong, and it gave ${count(figures.answered_other)}. `,
      link("Show them", "foreign"));
  }
  const present = OUTCOMES.filter((name) => figures[name]);
  $("bar").replaceChildren(...present.map((name) => make("i", { className: name, style: `flex: ${figures[name]}` })));
  const about = { ambiguous: " (the model is unsure)", unknown: " (no class fits)" };
  $("legend").replaceChildren(...present.map((name) => link(
    about[name] ? `${count(figures[name])} ${name}${about[name]}` : counted(figures[name], WORDS[name].toLowerCase()), name, "", null, name)),
  ...(state.n_unreadable ? [link(`${count(state.n_unreadable)} unreadable`, "unreadable")] : []),
  make("span", { className: "quiet", style: "align-self: center" }, `${figures.mean_size.toFixed(2)} labels in a set, on average`));
  $("verdicts").replaceChildren(...verdicts(figures));
  for (const marker of document.querySelectorAll(".marker")) {
    marker.hidden = figures.alpha === null;
    marker.style.left = `${100 * figures.alpha}%`;
  }
}

// Its answer, or else its best guess.
function chosenOf(row) {
  const set = !needsPerson(row) && !state.budget && setOf(row).sort((a, b) => b.percent - a.percent);
  return set.length ? set[0].number : arrays.best[row];
}

// With labels, what a row was wrongly answered as. Without, the other labels in its set.
function rivals(row) {
  if (labelled) return outcomeOf(row) === "wrong" ? [chosenOf(row)] : [];
  return setOf(row).map((label) => label.number).filter((number) => number !== classOf(row));
}

function showClasses() {
  const rows = classes.map((name, number) => ({ name, number, n: 0, missed: 0, wrong: 0, person: 0, rivals: new Map() }));
  for (let row = 0; row < paths.length; row++) {
    const own = rows[classOf(row)];
    own.n++;
    own.missed += isMissed(row);
    own.wrong += outcomeOf(row) === "wrong";
    own.person += needsPerson(row);
    for (const number of rivals(row)) own.rivals.set(number, (own.rivals.get(number) ?? 0) + 1);
  }
  const badness = (one) => (!one.n ? -1 : one.number >= state.n_classes ? 2 : (labelled ? one.missed : one.person) / one.n);
  const worst = rows.sort((a, b) => badness(b) - badness(a)).find((one) => one.number < state.n_classes && badness(one) > 0);
  $("worst").replaceChildren(...(worst ? ["The worst class is ", link(worst.name, "all", worst.number), labelled
    ? `: ${count(worst.missed)} of its ${counted(worst.n, "set")} missed the true label.` : `: ${count(worst.person)} of its ${count(worst.n)} went to a person.`] : []));
  if (sorting) {
    const value = (one) => (sorting.key === "coverage" ? -badness(one) : one[sorting.key]);
    rows.sort((a, b) => sorting.sign * (sorting.key === "name" ? a.name.localeCompare(b.name, "en", { numeric: true }) : value(a) - value(b)));
  }
  $("classes").replaceChildren(...rows.map((one) => {
    const coverage = one.number >= state.n_classes ? "not in the model" : one.n ? percent(1 - one.missed / one.n, 0) : "";
    const others = [...one.rivals].sort((a, b) => b[1] - a[1]).slice(0, 3);
    return make("tr", {}, make("td", {}, link(one.name, "all", one.number)), make("td", {}, count(one.n)),
      labelled && make("td", {}, coverage), labelled && make("td", { className: one.wrong ? "wrong" : "" }, count(one.wrong)),
      make("td", {}, count(one.person)), make("td", { className: "words" },
        ...others.map(([number, n]) => link(`${classes[number]} (${count(n)})`, "all", one.number, number))));
  }));
}

function evidence(row, number, title) {
  const near = state.evidence[row]?.[number];
  return near && make("div", { className: "evidence" }, make("h3", {}, title, make("b", {}, classes[number])),
    make("div", { className: "photos" }, ...near.map((id) => {
      const [name, src] = state.supports[id];
      return make("figure", {}, src && make("img", { src, alt: "" }), make("figcaption", {}, name ?? `training row ${id}`));
    })));
}

function card(row) {
  if (row < 0) {
    const [path, reason] = state.unreadable[~row];
    return make("article", { className: "card unknown" }, make("div", { className: "outcome" }, "Unreadable"), make("div", {}, reason),
      make("div", { className: "quiet name" }, path));
  }
  const outcome = outcomeOf(row), set = setOf(row).sort((a, b) => b.percent - a.percent), size = arrays.sizes[row * NOTCHES + notch];
  const answered = !needsPerson(row), chosen = chosenOf(row);
  const lines = set.map((label) => make("div", { className: "label" }, classes[label.number], make("span", { className: "quiet" }, ` ${label.percent}%`)));
  const rest = size > set.length && make("div", { className: "quiet" }, `${count(size - set.length)} more are not kept on a page this large.`);
  const why = arrays.novel[row] ? `It is unlike the training ${noun}s.` : size ? null : "Its set is empty.";
  const truth = truthOf(row), remark = isForeign(row) ? ", which the model lacks" : isMissed(row) ? ", which the set missed" : "";
  return make("article", { className: `card ${outcome}` },
    make("div", { className: "head" }, state.images[row] && make("img", { src: state.images[row], alt: "" }), make("div", {},
      make("div", { className: "outcome" }, WORDS[outcome], answered ? `: ${classes[chosen]}` : ""),
      labelled && make("div", { className: remark && "missed" }, `Truly ${classes[truth]}${remark}`),
      why && make("div", {}, why), ...lines.slice(0, LABELS),
      lines.length > LABELS ? make("details", {}, make("summary", {}, `and ${count(size - LABELS)} more`), ...lines.slice(LABELS), rest) : rest)),
    make("div", { className: "quiet name" }, paths[row]),
    evidence(row, chosen, `Nearest training ${noun}s of the ${answered ? "answer" : "best guess"}, `),
    truth !== chosen && evidence(row, truth, `Nearest training ${noun}s of the true label, `));
}

function showMore() {
  const shown = $("gallery").children.length;
  $("gallery").append(...matching.slice(shown, shown + PAGE).map(card));
  $("more").hidden = shown + PAGE >= matching.length;
}

function showInputs() {
  const keeps = FILTERS.find(([name]) => name === $("outcome").value)[2], number = $("class").value, text = plain($("search").value.trim());
  const named = classes.map((name) => plain(name).includes(text));
  const at = (path) => plain(path).includes(text) || text.endsWith(`/${plain(path)}`); // A full path ends in the listed one.
  const found = (row) => !text || at(paths[row]) || named[classOf(row)] || setOf(row).some((label) => named[label.number]);
  const unreadable = state.unreadable.flatMap(([path], place) => (at(path) ? [~place] : []));
  let matches = unreadable.length;
  // What went wrong comes first, and within each kind those that have pictures or evidence.
  const queues = Array.from({ length: 12 }, () => []);
  for (let row = 0; row < paths.length; row++) {
    if (!found(row)) continue;
    matches++;
    if (keeps(row) && (number === "" || classOf(row) === +number) && (mistake === null || rivals(row).includes(mistake))) {
      const kind = outcomeOf(row) === "wrong" ? 0 : isMissed(row) ? 1 : needsPerson(row) ? 2 : 3;
      queues[3 * kind + (row in state.images ? 0 : row in state.evidence ? 1 : 2)].push(row);
    }
  }
  if (number === "" && ["all", "person", "unreadable"].includes($("outcome").value)) queues.splice(6, 0, unreadable);
  matching = queues.flat();
  const hidden = text ? matches - matching.length : 0, all = make("button", { className: "link", onclick: () => {
    [$("outcome").value, $("class").value, mistake] = ["all", "", null];
    showInputs();
    $("shown").focus();
  } }, "Show all matches");
  $("hidden").replaceChildren(...(hidden ? [`The filters hide ${counted(hidden, "match", "matches")}. `, all] : []));
  const pair = mistake === null ? "" : `: ${classes[number]} ${labelled ? "mistaken for" : "with"} ${classes[mistake]}`;
  $("shown").textContent = `${count(matching.length)} of ${counted(paths.length + state.unreadable.length, noun)}${pair}`;
  $("gallery").replaceChildren();
  showMore();
}

function update() {
  notch = +$("slider").value;
  showFigures();
  showClasses();
  showInputs();
}

$("outcome").append(...FILTERS.map(([value, text]) => make("option", { value }, text)));
$("class").append(make("option", { value: "" }, "Class"), ...classes.map((name, value) => make("option", { value }, name)));
$("slider").oninput = update;
for (const id of ["outcome", "class", "search"]) {
  $(id).oninput = () => {
    mistake = id === "class" ? null : mistake;
    showInputs();
    $("shown").scrollIntoView();
  };
}
for (const header of document.querySelectorAll("th[data-key]")) {
  header.replaceChildren(make("button", { className: "link", onclick: () => {
    const { key } = header.dataset;
    sorting = { key, sign: sorting?.key === key ? -sorting.sign : ["name", "coverage"].includes(key) ? 1 : -1 };
    for (const other of header.parentNode.children) other.removeAttribute("aria-sort");
    header.setAttribute("aria-sort", sorting.sign > 0 ? "ascending" : "descending");
    showClasses();
  } }, header.textContent.trim()));
}
$("more").onclick = () => {
  const first = $("gallery").children.length;
  showMore();
  Object.assign($("gallery").children[first], { tabIndex: -1 }).focus({ preventScroll: true });
};
update();
