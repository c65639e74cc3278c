// Draws the belief, the true intention, its changes, the alarms and the return over an episode.

const SHADE_COUNT = 10, RETURN_ROW_HEIGHT = 64;

/** Whether the intentions are toward objects in the scene, and so are drawn as colours instead of rows. */
const hasObjectSubjects = scene => scene.subjects.some(subject => subject.outline_m);

/** Return `[start, end, value]` for each run of equal values. */
function encodeRuns(values) {
  const runs = [];
  values.forEach((value, step) => {
    if (runs.at(-1)?.[2] === value) runs.at(-1)[1]++;
    else runs.push([step, step + 1, value]);
  });
  return runs;
}

/** Return the timeline's `element`, and `showStep(step)`. Pressing the pointer on a step calls `onSeek(step)`. */
function createTimeline(scene, returns, width, onSeek) {
  const { subjects, intentions } = scene, stepCount = returns.length, hasObjects = hasObjectSubjects(scene);
  const left = 64, right = width - 8, x = step => left + (right - left) * step / stepCount;
  const rowHeight = hasObjects ? clamp(450 / subjects.length, 38, 170) : Math.min(42 + 26 * intentions.length, subjects.length > 1 ? 170 : 340);
  const returnTop = rowHeight * subjects.length + 10, bottom = returnTop + RETURN_ROW_HEIGHT;
  const formatRectangle = (start, end, top, height) =>
    `M${x(start).toFixed(2)} ${top.toFixed(2)}H${x(end).toFixed(2)}v${height.toFixed(2)}H${x(start).toFixed(2)}z`;
  const drawLabel = (y, text) => svg("text", { class: "end", x: left - 6, y: y + 4 }, text);
  const drawBackground = (top, height) => svg("path", { class: "row-background", d: formatRectangle(0, stepCount, top, height) });
  const drawEvents = (subject, changeY, alarmY) => [
    subject.change_steps.map(step => svg("path", { class: "change", d: `M${x(step + 0.5)} ${changeY + 4}l-3.5 -7h7z` })),
    subject.alarm_steps.map(step => svg("path", { class: "alarm", d: `M${x(step + 0.5) - 1} ${alarmY - 4}h2v9h-2z` })),
  ];

  // One row for each intention, shaded by its probability.
  const drawHeatmap = (subject, rowTop) => {
    const top = rowTop + 38, cellHeight = (rowHeight - 42) / intentions.length, shadePaths = Array(SHADE_COUNT + 1).fill("");
    const y = intention => top + cellHeight * (intentions.length - 1 - intention);
    subject.belief_percent?.forEach((belief, step) => belief.forEach((percent, intention) => {
      if (percent > 0) shadePaths[Math.round(SHADE_COUNT * Math.sqrt(percent / 100))] += formatRectangle(step, step + 1, y(intention), cellHeight);
    }));
    return [
      drawBackground(top, cellHeight * intentions.length),
      shadePaths.map((d, shade) => d && svg("path", { class: "belief-cell", d, "fill-opacity": shade / SHADE_COUNT })),
      encodeRuns(subject.intent).map(([start, end, intent]) =>
        intent >= 0 && svg("path", { class: "true-intent", d: formatRectangle(start, end, y(intent), cellHeight) })),
      intentions.map((name, index) => index % Math.ceil(intentions.length / 6) === 0 && drawLabel(y(index) + cellHeight / 2, name)),
      drawLabel(rowTop + 9, subjects.length > 1 ? subject.name : "changes"), subject.belief_percent && drawLabel(rowTop + 25, "alarms"),
      drawEvents(subject, rowTop + 9, rowTop + 25),
    ];
  };
  // The true intention as a strip, above the stacked probabilities.
  const drawStackedBelief = (subject, rowTop) => {
    const stripHeight = subject.belief_percent ? clamp(rowHeight / 8, 5, 12) : rowHeight - 16;
    const top = rowTop + 12 + stripHeight, height = rowHeight - 16 - stripHeight, areaPaths = intentions.map(() => "");
    subject.belief_percent?.forEach((belief, step) => belief?.reduce((cumulative, percent, intention) => {
      if (percent > 0) areaPaths[intention] += formatRectangle(step, step + 1, top + height * cumulative / 100, height * percent / 100);
      return cumulative + percent;
    }, 0));
    return [
      drawBackground(rowTop + 10, rowHeight - 14),
      areaPaths.map((d, intention) => svg("path", { class: `belief-area ${getIntentionClass(intention)}`, d })),
      encodeRuns(subject.intent).map(([start, end, intent]) =>
        intent >= 0 && svg("path", { class: `intent-fill ${getIntentionClass(intent)}`, d: formatRectangle(start, end, rowTop + 10, stripHeight) })),
      drawLabel(rowTop + 3 + rowHeight / 2, subject.name), drawEvents(subject, rowTop + 5, rowTop + 4),
    ];
  };
  const drawReturn = () => {
    const minimum = returns.reduce((a, b) => Math.min(a, b), 0), maximum = returns.reduce((a, b) => Math.max(a, b), 0);
    const y = value => returnTop + 7 + (RETURN_ROW_HEIGHT - 14) * (maximum - value) / (maximum - minimum || 1);
    return [
      drawBackground(returnTop, RETURN_ROW_HEIGHT),
      svg("path", { class: "return", d: formatPolyline(returns.map((value, step) => [x(step + 0.5), y(value)])) }),
      drawLabel(returnTop + RETURN_ROW_HEIGHT / 2, "return"), getUniqueValues([maximum, minimum]).map(value => drawLabel(y(value), formatNumber(value))),
    ];
  };

  const stepUnit = scene.step_s ?? 1, cursor = svg("line", { class: "cursor", y2: bottom });
  const duration = (stepCount - 1) * stepUnit || 1, tickCount = Math.min((right - left) / 60, Math.max(stepCount - 1, 1));
  const element = createImage("The belief, the alarms, the true changes and the return over time", width, bottom + 36,
    svg("g", { class: "axes" },
      computeLinearTicks(0, duration, tickCount).map(tick =>
        svg("text", { class: "middle", x: x(tick / stepUnit + 0.5), y: bottom + 13 }, formatTick(tick))),
      svg("text", { class: "middle title", x: (left + right) / 2, y: bottom + 31 }, scene.step_s ? "Time, s" : "Step"),
      subjects.map((subject, index) => (hasObjects ? drawStackedBelief : drawHeatmap)(subject, index * rowHeight)),
      drawReturn()),
    cursor);
  const onPointer = event => event.buttons === 1 &&
    onSeek(clamp(Math.floor(stepCount * (event.clientX - element.getBoundingClientRect().left - left) / (right - left)), 0, stepCount - 1));
  populateElement(element, { class: "timeline", onpointerdown: onPointer, onpointermove: onPointer }, []);
  return { element, showStep: step => populateElement(cursor, { x1: x(step + 0.5), x2: x(step + 0.5) }, []) };
}
