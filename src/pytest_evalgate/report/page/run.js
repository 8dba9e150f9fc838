const PAGE = 200;
const TONES = {
  good: ["ok", "pass", "passed", "newly fixed"],
  warn: ["tolerated", "newly failing", "accepted", "not recorded", "undecided"],
  plain: ["not run", "partial"],
};
const ENDINGS = { pass: "passed", miss: "failed", error: "error", crash: "crash" };
const tone = word => Object.keys(TONES).find(name => TONES[name].includes(word)) ?? "bad";
const word = text => el("span", { class: `word ${tone(text)}` }, text);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const table = (kind, headers, rows) => rows.length && el("table", { class: kind },
  el("tr", {}, headers.map(header => el("th", {}, header))),
  rows.map(cells => el("tr", {}, cells.map(cell => el("td", {}, cell)))));

// The verdict and the scores

function header() {
  return el("header", { class: data.blocked ? "bad" : "good" },
    el("h1", {}, data.headline),
    el("p", { class: "dim" }, data.about),
    data.explanations.map(([title, diff, detail]) => el("div", { class: "cause" },
      el("strong", {}, title),
      diff.map(line => el("pre", { class: `tinted ${line.startsWith("-") ? "bad" : "good"}` }, line)),
      el("p", {}, detail))),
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
  return el("section", { id: "scores" },
    rows.length && el("h2", {}, "Scores ", el("small", { class: "dim" }, "the mark is the baseline")),
    table("scores", ["category", "", "baseline", "now", "rule", "verdict"], rows),
    el("p", { class: "dim" }, data.summary),
    table("", ["", "baseline", "now", "change"], data.comparison));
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
  const replies = [...(attempt.trace?.earlier_replies ?? []), attempt.reply];
  const calls = attempt.trace?.tool_calls ?? [];
  const callsOf = turn => calls.filter(call => call.turn === turn)
    .map(call => said("tool call", `${call.name}(${indented(call.arguments)})`));
  if (!turns) return [callsOf(0), said("reply", indented(attempt.reply))];
  if (attempt.isCut) return [turns.map(text => said("user", text)), said("last reply", attempt.reply)];
  // An attempt that ended early has no reply to its last turns.
  return [
    turns.slice(0, replies.length + 1).map((text, index) =>
      [said("user", text), callsOf(index + 1), said("reply", indented(replies[index] ?? ""))]),
    callsOf(0),
  ];
}

function attemptView(turns, attempt) {
  const times = attempt.seconds.length;
  const structured = attempt.trace?.data !== attempt.reply && attempt.trace?.data;
  return el("div", { class: `attempt ${tone(attempt.ending)}` },
    word(ENDINGS[attempt.ending]),
    dim(` ${times === 1 ? "1 attempt," : `${times} attempts alike, up to`} ${Math.max(...attempt.seconds).toFixed(2)} s`),
    attempt.problems.map(problem => el("mark", {}, problem)),
    conversation(turns, attempt),
    structured && said("data", indented(structured)),
    said("traceback", attempt.trace?.traceback),
    attempt.isCut && el("p", { class: "dim" }, "Cut to keep this page small. evidence.jsonl has the rest."));
}

function caseView(it) {
  const turns = Array.isArray(it.input) && it.input;
  const ruling = it.opinion && { true: "Yes", false: "No", null: "Skipped" }[it.opinion.passed];
  return el("div", {},
    el("p", { class: "dim" }, `${it.where} · ${it.category} · ${it.baseline ? `${it.baseline} passed in` : "not in"} the baseline`),
    !turns && question(it.input),
    it.attempts.map(attempt => attemptView(turns, attempt)),
    it.lastPass && el("div", { class: "attempt good" }, word("passed"), dim(" before"), said("reply", indented(it.lastPass))),
    it.opinion && said("judge", `${it.opinion.rubric}\n${ruling}: ${it.opinion.reason}`));
}

// The list of cases. Its filters and the open case live in the address, so that a link shows the same view.

const blocking = new Set(data.blocking);
const cases = data.cases.map(([id, status, count, baseline, category, where, input, attempts, lastPass, opinion]) => ({
  id, status, count, baseline, category, where, input, lastPass, opinion,
  attempts: attempts.map(([seconds, ending, problems, reply, trace, isCut]) => ({ seconds, ending, problems, reply, trace, isCut })),
}));
const urgency = it => data.statuses.indexOf(it.status) - (blocking.has(it.id) ? data.statuses.length : 0);
cases.sort((one, other) => urgency(one) - urgency(other));

let view = new URLSearchParams();
let matches = [];

function remember(name, value) {
  if (value) view.set(name, value); else view.delete(name);
  history.replaceState(null, "", `#${view}`);
}

function row(it, isOpen) {
  const details = el("details", { class: blocking.has(it.id) ? "blocks" : "" }, el("summary", {},
    word(it.status),
    el("strong", {}, it.id),
    dim(it.category),
    dim(it.baseline ? `${it.count}, was ${it.baseline}` : it.count),
    el("span", { class: "question" }, [it.input].flat().join(" / "))));
  const unfold = () => details.children.length === 1 && details.append(caseView(it));
  details.addEventListener("toggle", unfold);
  details.firstChild.addEventListener("click", () => {
    if (!details.open) remember("case", it.id);
    else if (view.get("case") === it.id) remember("case", "");
  });
  if (isOpen) { details.open = true; unfold(); }
  return details;
}

function showMore() {
  const shown = $("#cases").children.length;
  const openId = view.get("case") ?? (blocking.has(matches[0]?.id) && matches[0].id);
  const end = Math.max(shown + PAGE, matches.findIndex(it => it.id === openId) + 1);
  fill($("#cases"), {}, matches.slice(shown, end).map(it => row(it, it.id === openId)));
  $("#more").hidden = end >= matches.length;
}

function searchedText(it) {
  const parts = [it.id, it.category, it.input, it.lastPass, it.opinion?.reason];
  for (const { problems, reply, trace } of it.attempts) {
    parts.push(problems, reply, trace?.earlier_replies, trace?.data, trace?.traceback);
    parts.push(trace?.tool_calls.map(call => `${call.name} ${call.arguments}`));
  }
  return parts.flat().join(" ").toLowerCase().replace(/\s+/g, " ");
}

function showCases() {
  // Every word must be there, in any order. Words in quotes must be together.
  const wanted = ((view.get("q") ?? "").toLowerCase().match(/"[^"]+"|[^\s"]+/g) ?? []).map(it => it.replaceAll('"', ""));
  matches = cases.filter(it => ["status", "category"].every(name => [null, it[name]].includes(view.get(name)))
    && wanted.every(words => (it.text ??= searchedText(it)).includes(words)));
  for (const button of $("#counts").children) button.setAttribute("aria-pressed", button.value === view.get("status"));
  $("#found").textContent = `${matches.length} of ${cases.length}`;
  $("#cases").replaceChildren();
  showMore();
}

function filterBy(name, value) {
  remember(name, value);
  showCases();
}

function readAddress() {
  view = new URLSearchParams(location.hash.slice(1));
  $("#search").value = view.get("q") ?? "";
  $("#category").value = view.get("category") ?? "";
  showCases();
  if (view.has("case")) $("details[open]")?.scrollIntoView({ block: "center" });
}

function statusButton(status) {
  const number = cases.filter(it => it.status === status).length;
  if (!number) return null;
  const button = el("button", { value: status }, `${number.toLocaleString("en")} `, word(status));
  button.addEventListener("click", () => filterBy("status", view.get("status") === status ? "" : status));
  return button;
}

const categories = [...new Set(cases.map(it => it.category))].sort();
fill($("main"), {}, [
  header(),
  el("div", { id: "charts" }, scores(), data.history.length && chart()),
  data.sections.map(([title, items]) => [el("h2", {}, title), list(items)]),
  el("h2", {}, "Cases ", blocking.size && el("small", { class: "dim" }, `the ${blocking.size} on red fail this run`)),
  el("div", { id: "counts" }, data.statuses.map(statusButton)),
  el("div", { id: "filters" },
    el("input", { id: "search", type: "search", "aria-label": "Search", placeholder: "Search inputs, replies and checks" }),
    el("select", { id: "category", "aria-label": "Category" },
      el("option", { value: "" }, "any category"), categories.map(value => el("option", { value }, value))),
    el("span", { id: "found", class: "dim", role: "status" })),
  el("div", { id: "cases" }),
  el("button", { id: "more" }, "Show more"),
]);
$("#search").addEventListener("input", event => filterBy("q", event.target.value));
$("#category").addEventListener("input", event => filterBy("category", event.target.value));
$("#more").addEventListener("click", showMore);
addEventListener("hashchange", readAddress);
readAddress();
