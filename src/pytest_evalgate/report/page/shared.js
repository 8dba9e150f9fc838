"use strict";
const $ = selector => document.querySelector(selector);
const data = JSON.parse($("#data").textContent);

// Strings become text nodes, never markup. Children that are false, 0 or empty are left out.
function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  for (const child of children.flat(Infinity)) if (child) node.append(child);
  return node;
}
const el = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const dim = text => el("span", { class: "dim" }, text);
const list = items => items.length && el("ul", {}, items.map(item => el("li", {}, item)));

document.title = `evalgate: ${data.headline}`;
