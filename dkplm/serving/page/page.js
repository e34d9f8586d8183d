// Users' and graphs' text is only ever added as text nodes. The one piece of HTML, an explanation, comes escaped.

const $ = id => document.getElementById(id);
const LABELS = { question: "Question", text: "Text", text_pair: "Second text" };
const MENTIONS = { question: "question_mentions", text: "mentions", text_pair: "pair_mentions" };
const ANSWERS_AT_ONCE = 12, MOST_BARS = 6, MOST_FACTS = 10;

let model, asking, inputs, marks;
let texts = {}, links = [];  // What the shown result is for. A link's `field` names its text.
let latestRun = 0, latestSearch = 0, edited, redraw;

function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.flat().filter(child => child || child === 0));
  return element;
}

function shape(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

const button = (className, onclick, ...children) => make("button", { type: "button", className, onclick }, ...children);
const card = (className, ...children) => make("section", { className: `card ${className}` }, ...children);
const isolated = text => make("bdi", {}, text);
const percent = share => `${Math.round(100 * share)}%`;
const spelt = fact => `${fact.head_label} → ${fact.relation_label} → ${fact.tail_label}`;
const capitalised = word => word[0].toUpperCase() + word.slice(1);

// The server counts code points, and JavaScript counts UTF-16 units.
const length = text => [...text].length;
const slice = (text, start, end) => [...text].slice(start, end).join("");

// The place of some words in a text: at `near` if they are there, or else their first, as whole words if possible.
function locate(text, words, near = 0) {
  if (!words) return null;
  if (near && slice(text, near, near + length(words)) === words) return [near, near + length(words)];
  const literal = words.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&"), whole = `(?<![\\p{L}\\p{N}])${literal}(?![\\p{L}\\p{N}])`;
  const match = text.match(RegExp(whole, "u")) ?? text.match(RegExp(whole, "iu")) ?? text.match(RegExp(literal, "iu"));
  return match && [length(text.slice(0, match.index)), length(text.slice(0, match.index) + match[0])];
}

function selection(input) {
  const chosen = input.value.slice(input.selectionStart, input.selectionEnd);
  const before = input.value.slice(0, input.selectionEnd - chosen.trimStart().length);
  return { text: chosen.trim(), start: length(before) };
}

async function call(path, body) {
  const headers = { "Content-Type": "application/json" };
  if (sessionStorage.token) headers.Authorization = `Bearer ${sessionStorage.token}`;
  const response = await fetch(path, { method: body ? "POST" : "GET", headers, body: JSON.stringify(body) })
    .catch(() => { throw Error("The server cannot be reached."); });
  if (response.status === 401) {
    $("unlock").hidden = false;
    $("token").focus();
    throw Error(sessionStorage.token ? "That token is wrong." : "");
  }
  const result = await response.json().catch(() => ({ detail: `The server answered with status ${response.status}.` }));
  if (!response.ok) throw Error(capitalised(result.detail));
  return result;
}

// The form

async function start() {
  $("error").textContent = "";
  try {
    model = await call("model");
  } catch (error) {
    $("error").textContent = error.message;
    return;
  }
  $("unlock").hidden = true;
  $("graph").textContent = model.graph ?? "";
  if ($("input").hidden) showForm(model.offers.includes("ask"));
}

function showForm(forQuestions) {
  asking = forQuestions, inputs = {}, marks = [], latestRun++;
  const verb = asking ? "Ask" : model.task && model.task !== "ask" ? "Predict" : model.offers.includes("explain") ? "Explain" : "Link";
  const submit = make("button", { className: "primary" }, verb), parts = [];
  const labelled = (words, input, ...beside) => {
    input.id = `field-${parts.length}`;
    parts.push(make("label", { htmlFor: input.id }, words), make("div", { className: "row" }, input, beside));
  };
  if (asking) {
    inputs.question = make("textarea", { className: "question", dir: "auto", rows: 1, required: true, enterKeyHint: "go" });
    inputs.question.onkeydown = event => {
      if (event.key !== "Enter" || event.isComposing) return;
      event.preventDefault();
      $("input").requestSubmit();
    };
    labelled("Question", inputs.question, submit);
  } else {
    for (const name of model.texts) {
      labelled(LABELS[name], inputs[name] = make("textarea", { dir: "auto", rows: name === "question" ? 1 : 3, required: true }));
    }
    for (const name of model.numbers) labelled(name, inputs[name] = make("input", { type: "number", step: "any", required: true }));
    for (const role of model.marks) {
      const placeholder = "Words of the text", required = !model.offers.includes("explain");
      const mark = { role, start: 0, input: make("input", { dir: "auto", autocomplete: "off", placeholder, required }) };
      const take = () => ({ text: mark.input.value, start: mark.start } = selection(inputs.text));
      labelled(capitalised(role), mark.input, Object.assign(button("", take, "Use selection"), { ariaLabel: `Use selection as ${role}` }));
      marks.push(mark);
    }
    if (marks.length && model.offers.includes("explain")) parts.push(make("p", { className: "note" }, "If you mark nothing, the first mentions are taken."));
    parts.push(submit);
  }
  $("title").textContent = { Ask: "Ask the graph", Predict: "Predict, and see why", Explain: "See which facts it reads", Link: "Find entities" }[verb];
  $("switch").textContent = asking ? "Explain a text instead" : "Ask a question instead";
  $("switch").hidden = !(model.offers.includes("ask") && model.offers.includes("explain"));
  $("fields").replaceChildren(...parts);
  $("examples").replaceChildren(...(asking ? model.examples : []).map(question => button("", () => {
    inputs.question.value = question;
    $("input").requestSubmit();
  }, question)));
  $("result").replaceChildren();
  $("result").ariaBusy = false;
  $("input").hidden = false;
  $("error").textContent = "";
  Object.values(inputs)[0].focus();
}

function markedSpans() {
  if (marks.every(mark => !mark.input.value.trim())) return undefined;
  return marks.map(({ role, start, input }) => {
    const span = locate(texts.text, input.value.trim(), start);
    if (!span) throw Error(`The ${role} is not in the text. Spell it as the text does.`);
    return span;
  });
}

// `given` are links that replace the linker's. A slow response never replaces that of a later request.
async function run(given) {
  const number = ++latestRun;
  let shown = { parts: [], links: [], status: "" }, fault = "";
  $("result").ariaBusy = true;
  try {
    shown = await (asking ? ask : predict)(given);
  } catch (error) {
    fault = error.message;
  }
  if (number !== latestRun) return;
  links = [...given ?? shown.links].sort((one, other) => one.field.localeCompare(other.field) || one.start - other.start);
  const canCorrect = (given || !fault) && model.offers.includes(asking ? "ask" : "explain");
  $("result").replaceChildren(...canCorrect ? [linksCard(Boolean(given))] : [], ...shown.parts);
  $("result").ariaBusy = false;
  $("error").textContent = fault;
  $("status").textContent = shown.status;
  if (given) $("result").querySelector("button").focus();
}

const spansOf = (given, field) => given?.filter(link => link.field === field).map(({ start, end, entity }) => ({ start, end, entity }));

// Answers

async function ask(given) {
  const result = await call("ask", { question: texts.question, mentions: spansOf(given, "question") });
  const found = result.mentions.map(mention => ({ ...mention, field: "question" }));
  if (result.declined) {
    const part = card("declined", make("h2", {}, "No answer"), make("p", {}, result.declined));
    return { parts: [part], links: found, status: `No answer. ${result.declined}` };
  }
  const status = `${result.count.toLocaleString("en")} answer${result.count === 1 ? "" : "s"}`;
  const list = make("div", { className: "row wrap choices" }), why = make("div"), more = button("quiet", () => listMore().focus());
  function choose(answer, chosen) {
    for (const one of list.querySelectorAll(".answer")) one.ariaPressed = one === chosen;
    why.replaceChildren(make("h3", {}, "The facts that lead to ", isolated(answer.label)), drawChain(answer, found));
  }
  function listMore() {
    const listed = list.querySelectorAll(".answer").length, next = result.answers.slice(listed, Math.max(ANSWERS_AT_ONCE, 3 * listed));
    const added = next.map(answer => button("answer", event => choose(answer, event.currentTarget), isolated(answer.label)));
    for (const one of added) one.ariaPressed = false;
    list.append(...added, more);
    more.textContent = `and ${(result.count - listed - next.length).toLocaleString("en")} more`;
    more.hidden = listed + next.length === result.count;
    return added[0];
  }
  choose(result.answers[0], listMore());
  const confidence = make("span", { className: "row note" }, make("meter", { value: result.confidence, ariaHidden: true }), `${percent(result.confidence)} confidence`);
  const heading = make("div", { className: "heading" }, make("h2", {}, status), confidence);
  return { parts: [card("answers", heading, list, why)], links: found, status: `${status}. The first is ${result.answers[0].label}.` };
}

// From the answer back to the topic. A fact is a step if the fact before it leads to its far end, and else a condition.
function stopsOf({ entity, label, facts }) {
  const stops = [{ entity, label, conditions: [] }];
  for (let at = facts.length - 1; at >= 0; at--) {
    const fact = facts[at], isTail = fact.tail === stops[0].entity, end = isTail ? "head" : "tail";
    const far = { entity: fact[end], label: fact[`${end}_label`], conditions: [], fact, isHead: isTail };
    if (!at || [facts[at - 1].head, facts[at - 1].tail].includes(far.entity)) stops.unshift(far);
    else stops[0].conditions.unshift(far);
  }
  return stops;
}

function drawChain(answer, mentions) {
  const stops = stopsOf(answer), edges = [], canvas = shape("svg", {});
  const figure = make("figure", { role: "img", ariaLabel: answer.facts.map(spelt).join("; ") }, canvas);
  for (const stop of stops.flatMap(stop => [stop, ...stop.conditions])) {
    const kind = stop === stops.at(-1) ? "end" : mentions.some(mention => mention.entity === stop.entity) ? "named" : "";
    stop.node = make("div", { className: `node ${kind}`, title: stop.entity }, isolated(stop.label));
  }
  function relation(far, near) {
    const words = far.fact.relation_label.split(/(?<=[_/.:])/).flatMap(word => [word, make("wbr")]);
    const label = make("div", { className: "relation" }, make("span", {}, words));
    edges.push(far.isHead ? [far.node, label, near.node] : [near.node, label, far.node]);
    return label;
  }
  stops.forEach((stop, at) => {
    const branches = stop.conditions.map(one => make("div", { className: "branch" }, relation(one, stop), one.node));
    figure.append(make("div", { className: "stop" }, stop.node, branches.length > 0 && make("div", { className: "branches" }, branches)));
    if (stop.fact) figure.append(relation(stop, stops[at + 1]));
  });
  figure.classList.toggle("branched", stops.some(stop => stop.conditions.length));
  redraw?.disconnect();
  redraw = new ResizeObserver(() => figure.isConnected && drawLines(canvas, edges));
  redraw.observe(figure);
  return figure;
}

// Each runs from its head's box, through its relation's name, to its tail's box, wherever the layout has put them.
function drawLines(canvas, edges) {
  const origin = canvas.getBoundingClientRect();
  function box(element) {
    const { x, y, width, height } = element.getBoundingClientRect();
    return { x: x - origin.x + width / 2, y: y - origin.y + height / 2, width, height };
  }
  function leaving(from, to) {
    const dx = to.x - from.x, dy = to.y - from.y;
    const share = Math.min((from.width / 2 + 3) / Math.abs(dx), (from.height / 2 + 3) / Math.abs(dy));
    return `${from.x + share * dx},${from.y + share * dy}`;
  }
  const marker = { id: "arrow", viewBox: "0 0 10 10", refX: 8, refY: 5, markerWidth: 7, markerHeight: 7, orient: "auto" };
  const lines = edges.map(edge => edge.map(box)).map(([head, label, tail]) => shape("polyline", {
    points: `${leaving(head, label)} ${label.x},${label.y} ${leaving(tail, label)}`, "marker-end": "url(#arrow)",
  }));
  canvas.replaceChildren(shape("marker", marker, shape("path", { d: "M0 0 10 5 0 10z" })), ...lines);
}

// Predictions

async function predict(given) {
  const row = { ...texts, spans: markedSpans() }, parts = [];
  for (const name of model.numbers) row[name] = Number(row[name]);
  for (const field of model.texts) row[MENTIONS[field]] = spansOf(given, field);
  let explanation, note, found = [];
  if (model.offers.includes("explain")) {
    explanation = await call("explain", { ...row, top: MOST_FACTS, html: true }).catch(error => { note = error.message; });
  }
  // A text may be too long to explain, and still get a prediction.
  const predicts = model.task && model.task !== "ask";
  const prediction = explanation ? explanation.prediction : predicts && await call("predict", row);
  if (prediction) parts.push(predictionCard(prediction));
  else if (explanation && predicts) note = `Too few mentions were found to predict from. Mark the ${model.marks.join(" and the ")}.`;
  if (note !== undefined && !explanation && !prediction) throw Error(note);
  if (note) parts.push(card("declined", make("p", {}, note)));
  if (explanation) {
    parts.push(make("section", { className: "card explanation", innerHTML: explanation.html }));
    for (const drawing of parts.at(-1).querySelectorAll("section")) drawing.tabIndex = 0;
    // An explanation joins two texts with a line break.
    const [first, second] = model.texts, shift = length(texts[first]) + 1;
    found = explanation.mentions.map(({ start, end, entity, label }) => start < shift
      ? { field: first, start, end, entity, label } : { field: second, start: start - shift, end: end - shift, entity, label });
  } else if (!predicts) {
    const { mentions } = await call("link", { text: texts.text });
    const items = mentions.map(({ start, end, entity }) => make("li", {}, isolated(slice(texts.text, start, end)), " → ", isolated(entity)));
    parts.push(card("", make("h2", {}, `${items.length} linked`), make("ul", {}, items)));
  }
  return { parts, links: found, status: prediction ? parts[0].firstChild.textContent : note ?? "Done." };
}

function predictionCard(prediction) {
  const { label, labels, score, answer, spans, words, tags, probability, probabilities } = prediction;
  const named = label => Object.hasOwn(model.relation_names, label) ? `${model.relation_names[label]} (${label})` : label;
  const verdict = spans?.map(span => `${span.text}: ${span.type}`).join(", ")
    ?? named(label) ?? labels?.join(", ") ?? score?.toPrecision(4) ?? answer ?? JSON.stringify(prediction);
  const shares = tags?.map((tag, at) => [`${words[at]}: ${tag}`, probabilities[at]]).filter((_, at) => tags[at] !== "O")
    ?? Object.entries(probabilities ?? (probability ? { Probability: probability } : {})).sort((one, other) => other[1] - one[1]).slice(0, MOST_BARS);
  const bars = shares.map(([name, share]) => make("li", {}, isolated(named(name)), make("meter", { value: share, ariaHidden: true }), make("span", {}, percent(share))));
  return card("prediction", make("h2", { className: "heading" }, verdict || "None"), make("ul", { className: "bars" }, bars));
}

// Links, and correcting them

function linksCard(isCorrected) {
  const chips = links.map(link => {
    const words = slice(texts[link.field], link.start, link.end);
    const others = [words !== link.label && `“${words}”`, link.entity !== link.label && link.entity].filter(Boolean);
    const details = make("small", {}, others.map(one => [isolated(one), " · "]).flat(), make("u", {}, "Change"));
    return button("mention", () => correct(link), make("b", {}, isolated(link.label)), details);
  });
  const add = button("quiet", () => correct(null), "Add a link"), reset = isCorrected && button("quiet", () => run(), "Undo corrections");
  const none = !chips.length && make("span", { className: "note" }, "None was found.");
  return card("links", make("h3", {}, "Linked entities"), make("div", { className: "row wrap" }, chips, none, add, reset));
}

function correct(link) {
  const field = link?.field ?? (asking ? "question" : "text");
  edited = link ?? { field, ...selection(inputs[field]) };
  $("words").value = $("search").value = link ? slice(texts[field], link.start, link.end) : edited.text;
  $("unlink").hidden = !link;
  $("candidates").replaceChildren();
  $("correction").showModal();
  $($("words").value ? "search" : "words").focus();
  $("search").select();
  search();
}

async function search() {
  const number = ++latestSearch, name = $("search").value.slice(0, $("search").maxLength);
  await new Promise(resume => setTimeout(resume, 150));
  if (number !== latestSearch) return;
  let found = [], note;
  try {
    found = await call("entities", { name });
    note = found.length || !name.trim() ? "" : "The graph has no such name.";
  } catch (error) {
    note = error.message;
  }
  if (number !== latestSearch) return;
  $("found").textContent = note;
  $("candidates").replaceChildren(...found.map(one => make("li", {}, button(
    "", () => relink(one), make("b", {}, isolated(one.label)), one.entity !== one.label && make("span", { className: "note" }, " ", isolated(one.entity)),
    make("small", {}, one.facts.map(spelt).join("; ")),
  ))));
}

function relink(chosen) {
  let given = links.filter(link => link !== edited);
  if (chosen) {
    const { field } = edited, [start, end] = locate(texts[field], $("words").value.trim(), edited.start) ?? [];
    if (!end) {
      $("found").textContent = "Those words are not in your text. Spell them as it does.";
      return $("words").focus();
    }
    given = given.filter(link => link.field !== field || link.end <= start || end <= link.start);
    given.push({ field, start, end, entity: chosen.entity, label: chosen.label });
  }
  $("correction").close();
  run(given.sort((one, other) => one.start - other.start));
}

$("input").onsubmit = event => {
  event.preventDefault();
  texts = Object.fromEntries(Object.entries(inputs).map(([name, input]) => [name, input.value]));
  run();
};
$("unlock").onsubmit = event => {
  event.preventDefault();
  sessionStorage.token = $("token").value.trim();
  start();
};
$("switch").onclick = () => showForm(!asking);
$("cancel").onclick = () => $("correction").close();
$("unlink").onclick = () => relink(null);
$("search").oninput = search;
$("words").oninput = () => {
  $("search").value = $("words").value;
  search();
};
$("search").onkeydown = event => {
  if (event.key !== "ArrowDown" && event.key !== "Enter") return;
  event.preventDefault();
  $("candidates").querySelector("button")?.focus();
};
start();
