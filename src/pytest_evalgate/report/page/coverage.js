const tone = result => (result === "unprotected" ? "bad" : "warn");

// A piece may run over several lines. Each line gets a row, with the edits that went unnoticed below it.
function prompt(file, number) {
  const rows = [el("div", {})];
  for (const [text, result, kind] of file.pieces) {
    text.split(/\r?\n/).forEach((part, index) => {
      if (index) rows.push(el("div", {}));
      rows.at(-1).append(result ? el("mark", { class: `tinted ${tone(result)} ${kind}` }, part) : part);
    });
  }
  for (const [line, result, edit] of file.gaps) {
    rows[line - 1]?.setAttribute("id", `line-${number}-${line}`);
    rows[line - 1]?.append(el("small", { class: tone(result) }, `${result}: ${edit}`));
  }
  return el("pre", { class: "prompt" }, rows);
}

function gap([number, line, sentence, edits]) {
  return el("li", {},
    el("a", { href: `#line-${number}-${line}` }, `${data.files[number].name}:${line}`),
    ` ${sentence}`,
    edits.map(([result, edit]) => el("small", { class: tone(result) }, `${result}: ${edit}`)));
}

function legend() {
  const entry = (look, sample, meaning) => el("p", {}, el("mark", { class: `tinted ${look}` }, sample), ` ${meaning}`);
  return el("div", { class: "legend dim" },
    entry("bad deletion", "unprotected sentence", "No case failed when it was deleted."),
    entry("bad", "unprotected word", "No case failed when it was changed or dropped."),
    entry("warn deletion", "unsure", "The attempts couldn't settle whether a case notices the edit."),
    el("p", {}, "In unmarked text, a case noticed every edit that was tried."));
}

fill($("main"), {}, [
  el("header", { class: data.gaps.length ? "warn" : "good" },
    el("h1", {}, data.headline),
    el("p", { class: "dim" }, `Coverage is no merge verdict. ${data.about}`),
    list(data.notes)),
  data.gaps.length && [el("h2", {}, "Gaps"), legend(), el("ol", { class: "gaps" }, data.gaps.map(gap))],
  data.files.map((file, number) => [el("h2", {}, file.name), prompt(file, number)]),
]);
