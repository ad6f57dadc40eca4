// Making elements. A name only ever becomes a text node or an attribute's value, never markup.

/** @typedef {Record<string, string | number>} Attributes */

/** @template {Element} T @param {T} node @param {Attributes} attributes @param {(Node | string)[]} children @returns {T} */
function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, String(value));
  for (const child of children) node.append(child);
  return node;
}

/** @param {string} tag @param {Attributes} [attributes] @param {(Node | string)[]} [children] @returns {HTMLElement} */
function element(tag, attributes = {}, children = []) {
  return fill(document.createElement(tag), attributes, children);
}

const SVG = /** @type {HTMLTemplateElement} */ (document.getElementById("chart")).content.children[0].namespaceURI;

/** @param {string} tag @param {Attributes} [attributes] @param {(Node | string)[]} [children] @returns {SVGElement} */
function shape(tag, attributes = {}, children = []) {
  return fill(/** @type {SVGElement} */ (document.createElementNS(SVG, tag)), attributes, children);
}

/**
 * `key` finds it again after it has been drawn anew, so that it keeps the focus.
 * @param {string} key @param {string} text @param {() => void} action @param {Attributes} [attributes]
 * @returns {HTMLElement}
 */
function button(key, text, action, attributes = {}) {
  const node = element("button", { type: "button", "data-key": key, ...attributes }, [text]);
  node.addEventListener("click", action);
  return node;
}

/** @param {string} title @param {(Node | null)[]} parts @returns {Node[]} */
function section(title, parts) {
  const present = parts.filter((part) => part !== null);
  return present.length ? [element("h2", {}, [title]), ...present] : [];
}

/** @param {(Node | null)[]} figures @returns {Node | null} */
function grid(figures) {
  const present = figures.filter((figure) => figure !== null);
  return present.length ? element("section", {}, present) : null;
}
