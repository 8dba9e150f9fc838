const TONES = {
  good: ["ok", "pass", "passed", "newly fixed"],
  warn: ["tolerated", "newly failing", "accepted", "not recorded", "undecided"],
  plain: ["not run", "partial"],
};
const MEANINGS = {
  undecided: "undecided: past its limit so far, but the run was blocked before enough samples could settle it.",
  atMost: "<= before a score: some attempts ended in an error or never ran. Even if they had all passed, the score would be no higher.",
  rule: "drop <= N: the score may fall by N points at most.",
};
const MAX_LINKS = 30; // in a cause
const ENDINGS = { pass: "passed", miss: "failed", error: "error", crash: "crash" };
const tone = word => Object.keys(TONES).find(name => TONES[name].includes(word)) ?? "bad";
const word = text => el("span", { class: `word ${tone(text)}` }, text);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const table = (kind, headers, rows) => rows.length && el("table", { class: kind },
  el("tr", {}, headers.map(header => el("th", {}, header))),
  rows.map(cells => el("tr", {}, cells.map(cell => el("td", {}, cell)))));

function caseLink(id) {
  const link = el("a", { href: `#${new URLSearchParams({ case: id })}` }, id);
  // A link to the case that is open already changes no address, so no event would follow.
  link.addEventListener("click", () => link.hash === location.hash && landOnTheOpenCase());
  return link;
}

// The verdict and the scores

function diffLine(words) {
  const line = el("pre", { class: `tinted ${words[0][0] === "-" ? "bad" : "good"}` });
  for (const [text, isChanged] of words) {
    if (isChanged && line.lastChild.nodeName !== "MARK") line.append(el("mark", {}));
    (isChanged ? line.lastChild : line).append(text);
  }
  return line;
}

function cause([title, diff, detail, ids]) {
  const more = ids.length > MAX_LINKS && `and ${ids.length - MAX_LINKS} more`;
  return el("div", { class: "cause" },
    el("strong", {}, title),
    diff.map(diffLine),
    el("p", {}, detail),
    ids.length && el("p", { class: "links" }, dim("Open:"), ids.slice(0, MAX_LINKS).map(caseLink), more));
}

function header() {
  return el("header", { class: data.blocked ? "bad" : "good" },
    el("h1", {}, data.headline),
    el("p", { class: "dim" }, data.about),
    data.explanations.map(cause),
    list(data.reasons),
    data.warning && el("p", {}, el("strong", { class: "word warn" }, data.warning)),
    data.steps.map(([advice, command]) => [el("p", {}, advice), command && el("pre", {}, command)]));
}

function bar(baseline, now, verdict) {
  const percent = cell => `${parseFloat(cell.replace("<=", ""))}%`;
  return el("div", { class: `bar ${tone(verdict)}` },
    now !== "-" && el("i", { style: `width: ${percent(now)}` }),
    baseline !== "-" && el("b", { style: `left: ${percent(baseline)}` }));
}

function scores() {
  const rows = data.rows.map(([category, baseline, now, rule, verdict]) =>
    [category, bar(baseline, now, verdict), baseline, now, rule, word(verdict)]);
  const legend = [
    data.rows.some(row => row[3].includes("<=")) && MEANINGS.rule,
    data.rows.some(row => row[2].includes("<=")) && MEANINGS.atMost,
    data.rows.some(row => row[4] === "undecided") && MEANINGS.undecided,
  ];
  return el("section", { id: "scores" },
    rows.length && el("h2", {}, "Scores ", el("small", { class: "dim" }, "the mark is the baseline")),
    table("scores", ["category", "", "baseline", "now", "rule", "verdict"], rows),
    el("div", { class: "legend dim" }, legend.map(text => text && el("p", {}, text))),
    el("p", { class: "dim" }, data.summary),
    table("", ["", "baseline", "now", "change"], data.comparison));
}

function movedScore([summary, falls]) {
  const rows = falls.map(([id, before, now]) => [caseLink(id), before, now]);
  return [el("p", {}, summary), table("falls", ["fell most", "baseline", "now"], rows)];
}

function chart() {
  const all = data.history.map(([, , score]) => score);
  const low = Math.max(0, Math.floor(Math.min(...all) - 1));
  const high = Math.min(100, Math.ceil(Math.max(...all) + 1));
  const x = index => 36 + 254 * (index + 0.5) / all.length;
  const y = score => 160 - 150 * (score - low) / (high - low);
  const gridLine = score => [
    svg("line", { x1: 32, x2: 296, y1: y(score), y2: y(score) }),
    svg("text", { x: 0, y: y(score) + 4 }, String(score)),
  ];
  const dot = ([at, verdict, score], index) => {
    const look = data.isLastInHistory && index === all.length - 1 ? { id: "this-run", r: 6 } : { r: 4 };
    return svg("circle", { cx: x(index), cy: y(score), class: tone(verdict), ...look },
      svg("title", {}, `${new Date(at * 1000).toLocaleString()}: ${score.toFixed(2)}, ${verdict}`));
  };
  const caption = data.isLastInHistory
    ? "The ringed dot is this run."
    : "This run isn't shown. Only stored runs that scored every case are.";
  return el("section", { id: "runs" },
    el("h2", {}, "Score over stored runs"),
    svg("svg", { viewBox: "0 0 300 170", role: "img", "aria-label": "Score over stored runs" },
      [low, (low + high) / 2, high].map(gridLine),
      svg("polyline", { points: all.map((score, index) => `${x(index)},${y(score)}`).join(" ") }),
      data.history.map(dot)),
    el("p", { class: "dim" }, caption));
}

// One case

function parsed(text) {
  try { return JSON.parse(text); } catch { return undefined; }
}

// Only the layout changes. Parsing and printing it again would round large numbers.
function indented(text) {
  if (!/^[[{]/.test(text) || text.length < 70 || parsed(text) === undefined) return text;
  let depth = 0;
  const newLine = () => "\n" + "  ".repeat(depth);
  return text.replace(/"(?:[^"\\]|\\.)*"|\{\}|\[\]|[[\]{}]|,\s*/g, token => {
    if (token === "{" || token === "[") { depth++; return token + newLine(); }
    if (token === "}" || token === "]") { depth--; return newLine() + token; }
    return token.startsWith(",") ? "," + newLine() : token;
  });
}

const said = (who, text) => text && el("div", { class: "said" }, dim(who), el("pre", {}, text));

function question(input) {
  const chat = input.startsWith("[") && parsed(input);
  const isChat = Array.isArray(chat) && chat.length && chat.every(it => it?.role && typeof it.content === "string");
  return isChat ? chat.map(message => said(String(message.role), message.content)) : said("input", indented(input));
}

function conversation(turns, attempt) {
  const calls = attempt.trace?.tool_calls ?? [];
  const callsOf = turn => calls.filter(call => call.turn === turn)
    .map(call => said("tool call", `${call.name}(${indented(call.arguments)})`));
  if (!turns) return [callsOf(0), said("reply", indented(attempt.reply))];

  const earlier = attempt.trace?.earlier_replies ?? Array(attempt.repliesLeftOut ?? 0).fill("");
  const replies = earlier.length || attempt.reply ? [...earlier, attempt.reply] : [];
  // An exception ends a conversation at the turn that got no reply.
  const endedEarly = ["error", "crash"].includes(attempt.ending);
  const sent = endedEarly ? turns.slice(0, replies.length + 1) : turns;
  return [
    sent.map((text, index) => [said("user", text), callsOf(index + 1), said("reply", indented(replies[index] ?? ""))]),
    callsOf(0),
    sent.length < turns.length && el("p", { class: "dim" }, `The record ends at turn ${sent.length} of ${turns.length}.`),
  ];
}

function attemptView(it, turns, attempt) {
  const times = attempt.seconds.length;
  const structured = attempt.trace?.data !== attempt.reply && attempt.trace?.data;
  // Python's lines of ^ marks point at the wrong place once a long line wraps.
  const traceback = attempt.trace?.traceback.replace(/^ *[~^]+ *\n/gm, "");
  return el("div", { class: `attempt ${tone(attempt.ending)}` },
    word(ENDINGS[attempt.ending]),
    dim(` ${times === 1 ? "1 attempt," : `${times} attempts alike, up to`} ${Math.max(...attempt.seconds).toFixed(2)} s`),
    attempt.problems.map(problem => el("mark", {}, problem)),
    tests.has(it.id) && said("source", traceback),
    conversation(turns, attempt),
    structured && said("data", indented(structured)),
    said("scores", attempt.scores.map(([name, value]) => `${name} ${Number((100 * value).toFixed(1))}`).join(", ")),
    !tests.has(it.id) && said("traceback", traceback),
    isCut(attempt) && el("p", { class: "dim" }, "Trimmed to keep this page small. evidence.jsonl has the rest."));
}

function opinionView({ rubric, reference, passed, reason }) {
  const ruling = { true: "Yes", false: "No", null: "Skipped" }[passed];
  return el("div", { class: `attempt ${{ Yes: "good", No: "warn", Skipped: "plain" }[ruling]}` },
    said("rubric", rubric), said("reference", reference), said("judge", `${ruling}: ${reason}`));
}

function caseView(it) {
  const turns = Array.isArray(it.input) && it.input;
  return el("div", {},
    el("p", { class: "dim" }, `${it.where} · ${it.category} · ${it.baseline ? `${it.baseline} passed in` : "not in"} the baseline`),
    !turns && question(it.input),
    it.attempts.map(attempt => attemptView(it, turns, attempt)),
    it.lastPass && el("div", { class: "attempt good" }, word("passed"), dim(" before"), said("reply", indented(it.lastPass))),
    it.opinion && opinionView(it.opinion));
}

// The list of cases. Its filters and the open case live in the address, so that a link shows the same view.

const blocking = new Set(data.blocking);
const tests = new Set(data.tests);
const opinions = new Map(data.opinions.map(opinion => [opinion.case, opinion]));
const cases = data.cases.map(([id, status, count, baseline, category, where, input, attempts, lastPass]) => ({
  id, status, count, baseline, category, where, input, lastPass,
  opinion: opinions.get(id),
  judged: opinions.get(id)?.passed === false && "no",
  attempts: attempts.map(([seconds, ending, problems, reply, scores, trace, repliesLeftOut]) =>
    ({ seconds, ending, problems, reply, scores, trace, repliesLeftOut })),
}));
const urgency = it => data.statuses.indexOf(it.status) - (blocking.has(it.id) ? data.statuses.length : 0);
cases.sort((one, other) => urgency(one) - urgency(other));

// The page trims some attempts, and the evidence has only the start and the end of a very long reply.
const isCut = attempt => attempt.repliesLeftOut !== undefined;
const hasGap = attempt => / \[\.\.\. [\d,]+ characters \.\.\.\] /.test(attempt.reply);
const trimmed = new Set(cases.filter(it => it.attempts.some(attempt => isCut(attempt) || hasGap(attempt))));

let view = new URLSearchParams();

function remember(name, value, state = null) {
  if (value) view.set(name, value); else view.delete(name);
  history.replaceState(state, "", `#${view}`);
}

function row(it) {
  const summary = el("summary", {},
    word(it.status),
    el("strong", {}, it.id),
    dim(it.category),
    dim(it.baseline ? `${it.count}, was ${it.baseline}` : it.count),
    el("span", { class: "question" }, [it.input].flat().join(" / ")));
  const details = el("details", { class: blocking.has(it.id) ? "blocks" : "" }, summary);
  const open = () => {
    details.replaceChildren(summary, caseView(it));
    details.open = true;
  };
  // One case is open at a time, so that the address can name it.
  summary.addEventListener("click", event => {
    event.preventDefault();
    const wasOpen = details.open;
    const top = summary.getBoundingClientRect().top;
    $("details[open]")?.removeAttribute("open");
    if (!wasOpen) open();
    summary.focus({ preventScroll: true });
    remember("case", !wasOpen && it.id);
    scrollBy(0, summary.getBoundingClientRect().top - top);
  });
  if (it.id === view.get("case")) open();
  return details;
}

// Rows are drawn a block at a time, once the block comes into view. Until then it is an empty box of about their height.
const BLOCK = 50;
const rowsOf = new WeakMap();
const watcher = new IntersectionObserver(
  entries => entries.filter(entry => entry.isIntersecting).forEach(entry => draw(entry.target)),
  { rootMargin: "400px" });

function draw(block) {
  if (!block || block.children.length) return;
  block.removeAttribute("style");
  fill(block, {}, rowsOf.get(block).map(row));
}

function showRows(matches) {
  watcher.disconnect();
  const blocks = [];
  for (let start = 0; start < matches.length; start += BLOCK) {
    const rows = matches.slice(start, start + BLOCK);
    const block = el("div", { style: `height: calc(${rows.length} * var(--row))` });
    rowsOf.set(block, rows);
    watcher.observe(block);
    blocks.push(block);
  }
  $("#cases").replaceChildren(...blocks);
  draw(blocks[0]);
  const openAt = matches.findIndex(it => it.id === view.get("case"));
  if (openAt >= 0) draw(blocks[Math.floor(openAt / BLOCK)]);
  else if (view.has("case")) remember("case", "");
}

function searchedText(it) {
  const parts = [it.id, it.category, it.input, it.lastPass, it.opinion?.rubric, it.opinion?.reference, it.opinion?.reason];
  for (const { problems, reply, trace } of it.attempts) {
    parts.push(problems, reply, trace?.earlier_replies, trace?.data, trace?.traceback);
    parts.push(trace?.tool_calls.map(call => `${call.name} ${call.arguments}`));
  }
  return parts.flat().join(" ").toLowerCase().replace(/\s+/g, " ");
}

const figure = number => number.toLocaleString("en");

function showCases() {
  // Every word must be there, in any order. Words in quotes must be together.
  const wanted = ((view.get("q") ?? "").toLowerCase().match(/"[^"]+"|[^\s"]+/g) ?? []).map(it => it.replaceAll('"', ""));
  const filters = [...view].filter(([name]) => ["status", "category", "judged"].includes(name));
  const searched = cases.filter(it => filters.every(([name, value]) => it[name] === value));
  const matches = searched.filter(it => wanted.every(words => (it.text ??= searchedText(it)).includes(words)));
  const inPart = wanted.length && searched.filter(it => trimmed.has(it)).length;

  for (const button of $("#counts").children) button.setAttribute("aria-pressed", button.value === view.get(button.name));
  $("#found").textContent = `${figure(matches.length)} of ${figure(cases.length)}`;
  $("#trimmed").textContent = inPart
    ? `Long replies are trimmed in ${figure(inPart)} of these cases. The search left out what was trimmed.`
    : "";
  showRows(matches);
}

function filterBy(name, value) {
  remember(name, value);
  showCases();
}

function landOnTheOpenCase() {
  const open = $("details[open]");
  if (!open) return;
  draw(open.parentNode.previousSibling); // drawn later, it would push the case away
  $("#cases").classList.add("landed");
  open.scrollIntoView();
}

function readAddress() {
  // A case that the page opened by itself is not where the reader wants to land after a reload.
  view = new URLSearchParams(history.state === "opened by the page" ? "" : location.hash.slice(1));
  const isLinked = view.has("case");
  if (!view.size && blocking.size) remember("case", cases[0].id, "opened by the page");
  $("#search").value = view.get("q") ?? "";
  $("#category").value = view.get("category") ?? "";
  showCases();
  if (isLinked) landOnTheOpenCase();
}

function filterButton(name, value, label) {
  const number = cases.filter(it => it[name] === value).length;
  if (!number) return null;
  const button = el("button", { name, value }, `${figure(number)} `, label);
  button.addEventListener("click", () => filterBy(name, view.get(name) === value ? "" : value));
  return button;
}

const categories = [...new Set(cases.map(it => it.category))].sort();
const onRed = blocking.size && `${figure(blocking.size)} on red ${blocking.size === 1 ? "fails" : "fail"} this run. `;
fill($("main"), {}, [
  header(),
  el("div", { id: "charts" }, scores(), data.history.length && chart()),
  data.moved.length && [el("h2", {}, "How the cases moved"), data.moved.map(movedScore)],
  data.sections.map(([title, items]) => [el("h2", {}, title), list(items)]),
  el("h2", {}, "Cases ", el("small", { class: "dim" }, onRed, "2/3 means that 2 of 3 attempts passed.")),
  el("div", { id: "counts" },
    data.statuses.map(status => filterButton("status", status, word(status))),
    filterButton("judged", "no", el("span", { class: "word warn" }, "judged no"))),
  el("div", { id: "filters" },
    el("input", { id: "search", type: "search", "aria-label": "Search", placeholder: "Search inputs, replies and checks" }),
    el("select", { id: "category", "aria-label": "Category" },
      el("option", { value: "" }, "any category"), categories.map(value => el("option", { value }, value))),
    el("span", { id: "found", class: "dim", role: "status" })),
  el("p", { id: "trimmed", class: "dim", role: "status" }),
  el("div", { id: "cases" }),
]);
$("#search").addEventListener("input", event => filterBy("q", event.target.value));
$("#category").addEventListener("input", event => filterBy("category", event.target.value));
history.scrollRestoration = "manual"; // the browser would undo the landing on a case
addEventListener("hashchange", readAddress);
readAddress();
