// Charts are drawn at their container's width instead of being scaled, so their text has one size on every screen.

const COLOURS = ["#2f74c9", "#e07b16", "#2f9e55", "#d6453d", "#8e63c7", "#17a2b0", "#d064ab", "#96643f", "#a0a019"];
const DASHES = [null, "7 4", "2 3", "9 3 2 3"];
const LABEL_FONT = "12px system-ui, sans-serif", LABEL_HEIGHT = 15, MAX_LABEL_LENGTH = 24;
const textContext = document.createElement("canvas").getContext("2d");

/** Return a container that `drawCharts` fills with `draw(width)`. */
function createChart(draw) {
  const container = html("div", { class: "chart" });
  container.draw = () => setChildren(container, draw(Math.max(container.clientWidth, 240)));
  return container;
}

const drawCharts = root => root.querySelectorAll(".chart").forEach(container => container.draw());
const formatPolyline = points => points.map(([x, y], index) => `${index ? "L" : "M"}${x.toFixed(1)} ${y.toFixed(1)}`).join("");
const createImage = (label, width, height, ...children) =>
  svg("svg", { role: "img", "aria-label": label, width, height }, children);

function computeLinearTicks(low, high, count) {
  const minStep = (high - low) / count, power = 10 ** Math.floor(Math.log10(minStep));
  const step = power * [1, 2, 5, 10].find(factor => factor * power >= minStep * 0.999), ticks = [];
  for (let index = Math.ceil(low / step); index * step <= high; index++) ticks.push(index * step);
  return ticks;
}

function computeLogTicks(low, high, count) {
  const listTicks = factors => Array.from({ length: 41 }, (_, power) => factors.map(factor => factor * 10 ** (power - 20)))
    .flat().filter(tick => tick >= low && tick <= high);
  return [[1, 1.5, 2, 3, 5, 7], [1, 2, 5]].map(listTicks).find(ticks => ticks.length <= count + 2) ?? listTicks([1]);
}

/** Return a function from values to pixels, with `ticks` and a `title`. It is logarithmic if max / min >= `axis.minLogRatio`. */
function makeScale(axis, values, startPx, endPx, tickSpacingPx) {
  const finite = [...values, ...(axis.including ?? [])].filter(Number.isFinite);
  const [minimum, maximum] = finite.length ? [Math.min(...finite), Math.max(...finite)] : [1, 1];
  const isLog = minimum > 0 && maximum / minimum >= (axis.minLogRatio ?? Infinity);
  const [transform, invert] = isLog ? [Math.log, Math.exp] : [Number, Number];
  const margin = 0.05 * (transform(maximum) - transform(minimum)) || 0.1 * Math.abs(maximum) || 1;
  const low = transform(minimum) - margin, high = transform(maximum) + margin;
  const scale = value => startPx + (endPx - startPx) * clamp((transform(isLog ? Math.max(value, 0) : value) - low) / (high - low), 0, 1);
  scale.ticks = (isLog ? computeLogTicks : computeLinearTicks)(invert(low), invert(high), Math.abs(endPx - startPx) / tickSpacingPx);
  scale.title = axis.title + (isLog ? " (log scale)" : "");
  return scale;
}

function makePlotArea(width, height, axes, xValues, yValues) {
  const box = { left: 52, right: width - 10, top: 8, bottom: height - 42 };
  const x = makeScale(axes.x, xValues, box.left, box.right, 65), y = makeScale(axes.y, yValues, box.bottom, box.top, 42);
  const grid = svg("g", { class: "axes" },
    x.ticks.map(tick => [svg("line", { x1: x(tick), x2: x(tick), y1: box.top, y2: box.bottom }),
      svg("text", { x: x(tick), y: box.bottom + 16, class: "middle" }, formatTick(tick))]),
    y.ticks.map(tick => [svg("line", { x1: box.left, x2: box.right, y1: y(tick), y2: y(tick) }),
      svg("text", { x: box.left - 6, y: y(tick) + 4, class: "end" }, formatTick(tick))]),
    svg("text", { x: (box.left + box.right) / 2, y: height - 6, class: "middle title" }, x.title),
    svg("text", { transform: `translate(13 ${(box.top + box.bottom) / 2}) rotate(-90)`, class: "middle title" }, y.title));
  return { box, x, y, draw: (...marks) => createImage(`${y.title} against ${x.title}`, width, height, grid, marks) };
}

/** Return a map from each marker to its label's box: the nearest position that overlaps no other label or marker. */
function layOutLabels(markers, box) {
  const overlaps = (a, b) => Math.abs(a.x - b.x) < (a.width + b.width) / 2 && Math.abs(a.y - b.y) < (a.height + b.height) / 2;
  const segmentOverlaps = (from, to, other) => [0.2, 0.35, 0.5, 0.65, 0.8].some(fraction =>
    overlaps({ x: from.x + fraction * (to.x - from.x), y: from.y + fraction * (to.y - from.y), width: 0, height: 0 }, other));
  const countNeighbours = marker => markers.filter(other => Math.hypot(other.x - marker.x, other.y - marker.y) < 40).length;
  const labels = new Map();
  for (const marker of markers.toSorted((a, b) => countNeighbours(b) - countNeighbours(a))) {
    const width = marker.labelWidth + 6, height = LABEL_HEIGHT;
    let best = { cost: Infinity };
    for (let distance = 6; distance < 300 && distance < best.cost; distance += 7) {
      for (let angleIndex = 0; angleIndex < 24; angleIndex++) {
        const cos = Math.cos(angleIndex * Math.PI / 12), sin = Math.sin(angleIndex * Math.PI / 12);
        const x = clamp(marker.x + distance * cos + clamp(2 * cos, -1, 1) * width / 2, box.left + width / 2, box.right - width / 2);
        const y = clamp(marker.y + (distance + height / 2) * sin, box.top + height / 2, box.bottom - height / 2);
        const anchor = { x: clamp(marker.x, x - width / 2, x + width / 2), y: clamp(marker.y, y - height / 3, y + height / 3) };
        const candidate = { x, y, width, height, anchor, cost: distance + 4 * Math.abs(sin) - cos };
        for (const [otherMarker, label] of labels) {
          candidate.cost += 2000 * overlaps(candidate, label);
          candidate.cost += 40 * (segmentOverlaps(marker, anchor, label) + segmentOverlaps(otherMarker, label.anchor, candidate));
        }
        // A label close to another marker is ambiguous, even if it does not overlap that marker.
        for (const other of markers) {
          candidate.cost += 500 * overlaps(candidate, other) + 15 * (other !== marker && overlaps(candidate, { ...other, width: 22, height: 16 }));
          candidate.cost += 10 * overlaps(candidate, { ...other, width: other.intervalWidth, height: 0 });
        }
        if (candidate.cost < best.cost) best = candidate;
      }
    }
    labels.set(marker, best);
  }
  return labels;
}

function shortenLabel(name) {
  const characters = [...name];
  if (characters.length <= MAX_LABEL_LENGTH) return name;
  return `${characters.slice(0, 8).join("")}…${characters.slice(9 - MAX_LABEL_LENGTH).join("")}`;
}

/** Each point has a `name`, and `x` and `y` as `[value, low, high]`. A step line joins the points of `paretoFront`. */
function createScatterChart(points, axes, paretoFront = []) {
  return createChart(width => {
    const height = Math.max(clamp(0.5 * width, 300, 480), points.length * (width < 600 ? 28 : 16));
    const { box, x, y, draw } = makePlotArea(width, height, axes, points.flatMap(point => point.x), points.flatMap(point => point.y));
    textContext.font = LABEL_FONT;
    const markers = points.map(point => {
      const text = shortenLabel(point.name), intervalWidth = x(point.x[2]) - x(point.x[1]) || 0;
      return { point, text, labelWidth: textContext.measureText(text).width, intervalWidth, x: x(point.x[0]), y: y(point.y[0]), width: 10, height: 10 };
    });
    const labels = layOutLabels(markers, box);
    const vertices = paretoFront.flatMap((point, index) =>
      [[x(point.x[0]), y(paretoFront[Math.max(index - 1, 0)].y[0])], [x(point.x[0]), y(point.y[0])]]);
    return draw(svg("path", { class: "pareto-front", d: formatPolyline(vertices) }), markers.map(marker => {
      const { point } = marker, label = labels.get(marker);
      return svg("g", { class: `point ${point.className ?? ""}` },
        svg("title", {}, `${point.name}\n${axes.y.title}: ${formatInterval(point.y)}\n${axes.x.title}: ${formatInterval(point.x, 2)}`),
        point.x[1] < point.x[2] && svg("line", { class: "interval", x1: x(point.x[1]), x2: x(point.x[2]), y1: marker.y, y2: marker.y }),
        point.y[1] < point.y[2] && svg("line", { class: "interval", y1: y(point.y[1]), y2: y(point.y[2]), x1: marker.x, x2: marker.x }),
        svg("line", { class: "leader", x1: marker.x, y1: marker.y, x2: label.anchor.x, y2: label.anchor.y }),
        svg("circle", { cx: marker.x, cy: marker.y, r: 4 }),
        svg("text", { x: label.x, y: label.y + 4, class: "middle" }, marker.text));
    }));
  });
}

/** Each of `series` has a `name`, a `colour` and a `dash`. `getPoints(line)` returns its `{ x, y, title, isMarked }`. */
function createLineChart(series, getPoints, axes) {
  return createChart(width => {
    const points = series.map(line => getPoints(line).filter(point => Number.isFinite(point.x + point.y[0])));
    const { x, y, draw } = makePlotArea(width, clamp(0.5 * width, 290, 420), axes,
      points.flat().map(point => point.x), points.flat().flatMap(point => point.y));
    return draw(series.map(({ name, colour, dash }, index) =>
      svg("g", { class: "series", "data-series": index, stroke: colour, fill: colour },
        svg("path", { d: formatPolyline(points[index].map(point => [x(point.x), y(point.y[0])])), "stroke-dasharray": dash }, svg("title", {}, name)),
        points[index].map(point => [
          point.y[1] < point.y[2] && svg("line", { x1: x(point.x), x2: x(point.x), y1: y(point.y[1]), y2: y(point.y[2]) }),
          svg("circle", { cx: x(point.x), cy: y(point.y[0]), r: point.isMarked ? 3.5 : 1 }, svg("title", {}, `${name}\n${point.title}`))]))));
  });
}

/** Return `charts` above a legend of `series`. Hovering over a name highlights its lines, and clicking it pins them. */
function createChartsWithLegend(series, charts) {
  const pinnedIndices = new Set();
  const highlightSeries = hoveredIndex => container.querySelectorAll(".series").forEach(group => {
    const index = Number(group.dataset.series), hasSelection = pinnedIndices.size > 0 || hoveredIndex !== undefined;
    group.classList.toggle("faded", hasSelection && !pinnedIndices.has(index) && index !== hoveredIndex);
  });
  const togglePin = (button, index) => {
    if (!pinnedIndices.delete(index)) pinnedIndices.add(index);
    button.setAttribute("aria-pressed", pinnedIndices.has(index));
    highlightSeries();
  };
  const container = html("div", {}, html("div", { class: "panels" }, charts), html("div", { class: "legend" },
    series.map(({ name, colour, dash }, index) => html("button",
      { "aria-pressed": false, onclick: event => togglePin(event.currentTarget, index),
        onmouseenter: () => highlightSeries(index), onmouseleave: () => highlightSeries() },
      svg("svg", { width: 26, height: 10 }, svg("path", { d: "M0 5H26", stroke: colour, "stroke-width": 2, "stroke-dasharray": dash })), name))));
  return container;
}
