const tone = result => (result === "unprotected" ? "bad" : "warn");

// A piece may run over several lines. Each line gets a row, with the edits that went unnoticed below it.
function prompt(file) {
  const rows = [el("div", {})];
  for (const [text, result, kind] of file.pieces) {
    text.split(/\r?\n/).forEach((part, index) => {
      if (index) rows.push(el("div", {}));
      rows.at(-1).append(result ? el("mark", { class: `tinted ${tone(result)} ${kind}` }, part) : part);
    });
  }
  for (const [line, result, edit] of file.gaps) {
    rows[line - 1]?.append(el("small", { class: tone(result) }, `${result}: ${edit}`));
  }
  return el("pre", { class: "prompt" }, rows);
}

const hasGaps = data.files.some(file => file.gaps.length);
fill($("main"), {}, [
  el("header", { class: hasGaps ? "warn" : "good" },
    el("h1", {}, data.headline),
    el("p", { class: "dim" }, `Coverage is no merge verdict. ${data.about}`),
    list(data.notes)),
  data.files.map(file => [el("h2", {}, file.name), prompt(file)]),
]);
