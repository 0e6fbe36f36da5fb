// Making elements. Text only ever enters the page as text nodes.

export const $ = (selector, within = document) => within.querySelector(selector);

function dress(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.entries(value).forEach(([key, item]) => element.style.setProperty(key, item));
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, ...children);
}

export const h = (tag, attributes = {}, ...children) => dress(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  dress(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** Replaces the children. Lists are flattened; null and false are left out. */
export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return element;
}

/** Each choice is a value, or a value and its text. */
export const choices = (list) =>
  list.map((item) => (Array.isArray(item) ? new Option(item[1], item[0]) : new Option(item, item)));

export const button = (text, onclick, attributes = {}) => h("button", { type: "button", onclick, ...attributes }, text);

/** An empty, waiting or failed state: what happened, and what to do next. */
export const message = (title, advice, ...actions) =>
  h("div", { class: "message" }, h("h3", {}, title), advice && h("p", {}, advice), h("div", { class: "row" }, actions));

let toastTimer;

export function toast(text, isError = false) {
  const element = fill($("#toast"), text);
  element.classList.toggle("error", isError);
  element.togglePopover(false); // shown anew, it lies above any open dialog
  element.togglePopover(true);
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => element.togglePopover(false), isError ? 8000 : 2500);
}
