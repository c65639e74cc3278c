// DOM construction and number formatting. Strings only become text nodes, so no name is parsed as markup.

function populateElement(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== null && value !== undefined) element.setAttribute(name, value);
  }
  element.append(...children.flat(Infinity).filter(child => child || child === 0));
  return element;
}

const html = (tag, attributes = {}, ...children) => populateElement(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  populateElement(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const createNote = (...children) => html("p", { class: "note" }, children);
const createControls = (...children) => html("div", { class: "controls" }, children);

function setChildren(element, ...children) {
  element.replaceChildren();
  return populateElement(element, {}, children);
}

/** Return a menu, and a container that holds `buildContent(index)` for the selected option. */
function createSwitcher(label, options, buildContent, initialIndex = 0) {
  const container = html("div", {}, buildContent(initialIndex));
  const onSelect = index => drawCharts(setChildren(container, buildContent(index)));
  return [createMenu(label, options, onSelect, initialIndex), container];
}

function createMenu(label, options, onSelect, initialIndex = 0) {
  const select = html("select", { onchange: () => onSelect(select.selectedIndex) },
    options.map(option => html("option", {}, option)));
  select.selectedIndex = initialIndex;
  return html("label", {}, html("span", {}, label), select);
}

const getUniqueValues = values => [...new Set(values)];
const clamp = (value, low, high) => Math.max(low, Math.min(high, value));
const capitalize = text => text[0].toUpperCase() + text.slice(1);

/** The JSON holds null for NaN, and a string for infinity. */
const parseNumber = value => Number(value ?? NaN);
/** Return `[value, low, high]`. */
const parseInterval = cell => [0, 1, 2].map(index => parseNumber(cell?.[index]));

function formatNumber(value, decimals = 1) {
  if (Number.isNaN(value)) return "–";
  if (!Number.isFinite(value)) return value > 0 ? "∞" : "−∞";
  // Round an exact tie to the even digit, as Python does in the run's other tables.
  const unit = 10 ** decimals, isTie = Math.abs(value * 2 ** (decimals + 1)) % 2 === 1;
  const text = Math.abs(isTie ? 2 * Math.round(value * unit / 2) / unit : value).toFixed(decimals);
  return (value < 0 && Number(text) ? "−" : "") + text;
}

const formatTick = tick => String(Number(tick.toPrecision(6)));

function formatBounds(cell, decimals) {
  const [, low, high] = parseInterval(cell);
  return Number.isNaN(low) ? "" : `[${formatNumber(low, decimals)}, ${formatNumber(high, decimals)}]`;
}

const formatInterval = (cell, decimals) =>
  `${formatNumber(parseInterval(cell)[0], decimals)} ${formatBounds(cell, decimals)}`.trim();
