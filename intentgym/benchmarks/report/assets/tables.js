// Sortable tables. A column has a `heading`, `getKey(row)` for sorting, and `render(row)` for the cell's content.

const makeNameColumn = (heading, getKey, isHeader = true) =>
  ({ heading, getKey, render: row => html("div", {}, getKey(row)), isName: true, isHeader });

function makeNumberColumn(heading, getValue, decimals = 1) {
  const getKey = row => parseNumber(getValue(row));
  return { heading, getKey, render: row => formatNumber(getKey(row), decimals) };
}

function makeIntervalColumn(heading, getCell, decimals = 1) {
  const getKey = row => parseInterval(getCell(row))[0];
  const render = row => [formatNumber(getKey(row), decimals), " ", html("small", {}, formatBounds(getCell(row), decimals))];
  return { heading, getKey, render };
}

const makeMetricColumns = metrics =>
  metrics.map((metric, index) => makeIntervalColumn(metric.heading, row => row.cells[index], metric.decimals));

/** Return a column that draws each row's interval as a bar, on a common scale that includes zero. */
function makeBarColumn(heading, rows, getCell, getClassName = () => "") {
  const values = [0, ...rows.flatMap(row => parseInterval(getCell(row))).filter(Number.isFinite)];
  const minimum = Math.min(...values), range = Math.max(...values) - minimum || 1;
  const x = value => `${3 + 94 * clamp((value - minimum) / range, 0, 1)}%`;
  const render = row => {
    const [value, low, high] = parseInterval(getCell(row));
    return svg("svg", { class: `bar ${getClassName(row)}`, "aria-hidden": true },
      svg("line", { class: "zero", x1: x(0), x2: x(0), y2: "100%" }),
      low <= high && svg("line", { class: "interval", x1: x(low), x2: x(high), y1: "50%", y2: "50%" }),
      Number.isFinite(value) && svg("circle", { cx: x(value), cy: "50%", r: 3.5 }));
  };
  return { heading, render, isBar: true };
}

/** NaN sorts last in either `direction`, which is 1 or -1. */
function compareKeys(a, b, direction) {
  if (typeof a === "string") return direction * a.localeCompare(b, "en", { numeric: true });
  return Number.isNaN(a) - Number.isNaN(b) || direction * ((a > b) - (a < b));
}

/** Return a table without the columns that hold no value. */
function createSortableTable(label, allColumns, rows) {
  const columns = allColumns.filter(column => !column.getKey || rows.some(row => !Number.isNaN(column.getKey(row))));
  const getClassName = column => (column.isName ? "name" : column.isBar ? "bars" : null);
  const createCell = (column, row) => {
    const cell = html(column.isHeader ? "th" : "td",
      { class: getClassName(column), scope: column.isHeader ? "row" : null }, column.render(row));
    if (column.getShadePercent) cell.style.setProperty("--shade", `${column.getShadePercent(row)}%`);
    return cell;
  };
  const rowElements = new Map(rows.map(row =>
    [row, html("tr", { class: row.rank === null ? "reference" : null }, columns.map(column => createCell(column, row)))]));
  const body = html("tbody", {}, [...rowElements.values()]);

  const sortRows = (column, header) => {
    const direction = header.getAttribute("aria-sort") === "ascending" ? -1 : 1;
    headers.forEach(other => other.removeAttribute("aria-sort"));
    header.setAttribute("aria-sort", direction > 0 ? "ascending" : "descending");
    const sorted = rows.toSorted((a, b) => compareKeys(column.getKey(a), column.getKey(b), direction));
    body.append(...sorted.map(row => rowElements.get(row)));
  };
  const headers = columns.map((column, index) => html("th", { scope: "col", class: getClassName(column) },
    column.getKey ? html("button", { onclick: () => sortRows(column, headers[index]) }, column.heading) : column.heading));
  return html("div", { class: "scroller" },
    html("table", { "aria-label": label }, html("thead", {}, html("tr", {}, headers)), body));
}
