// Making elements, and bringing the page into line with new ones. Text only ever becomes a text node.

const SVG = new Set(["svg", "path", "circle", "line", "rect", "text", "g", "title"]);
const UNSEEN = /[\0-\x08\x0b-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ufeff\u{e0000}-\u{e007f}]/gu;

/** Characters that would hide or reorder text are spelt out. */
export function inert(text) {
  return String(text).replaceAll("\r\n", "\n").replace(UNSEEN, (char) => {
    const code = char.codePointAt(0).toString(16);
    return code.length <= 2 ? `\\x${code.padStart(2, "0")}` : `\\u${code.padStart(4, "0")}`;
  });
}

/** `h("a.row", {href}, …children)`. A `key` tells an element from its siblings when the page is drawn again. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = SVG.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag || "div");
  const { key, style, class: more, ...given } = children[0]?.constructor === Object ? children.shift() : {};
  Object.assign(node, { key, handlers: {} });
  if (classes.length || more) node.setAttribute("class", [...classes, more || ""].join(" ").trim());
  if (style) node.style.cssText = style;
  for (const [name, value] of Object.entries(given)) {
    if (name.startsWith("on")) node[name] = node.handlers[name] = (event) => void value(event); // false would cancel it
    else if (value !== false && value != null) node.setAttribute(name, value === true ? "" : inert(value));
  }
  for (const child of children.flat(Infinity)) {
    if (child instanceof Node) node.append(child);
    else if (child || child === 0) node.append(inert(child));
  }
  return node;
}

/** Keeps each element that is still wanted, and with it the focus, the scroll and whatever was typed or unfolded. */
export function morph(parent, wanted) {
  const nameOf = (node) => `${node.nodeName} ${node.key ?? node.classList?.[0] ?? ""}`;
  const spare = new Map();
  for (const node of parent.childNodes) {
    if (!spare.has(nameOf(node))) spare.set(nameOf(node), []);
    spare.get(nameOf(node)).push(node);
  }
  const nodes = wanted.map((node) => updated(spare.get(nameOf(node))?.shift(), node));
  for (const node of [...spare.values()].flat()) node.remove();
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

function updated(old, fresh) {
  if (!old) return fresh;
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return old;
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (name === "style") old.style.cssText = fresh.style.cssText;
    else if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  for (const name in { ...old.handlers, ...fresh.handlers }) old[name] = fresh.handlers[name] ?? null;
  old.handlers = fresh.handlers;
  morph(old, [...fresh.childNodes]);
  return old;
}
