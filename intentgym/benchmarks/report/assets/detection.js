// The detection rate of intention changes, against the false alarm rate.

const FALSE_ALARMS = "false_alarms_per_100", DETECTED = "detected_percent";
const CURVE_METRICS = [DETECTED, "sudden_detected_percent", "delay_steps"];
const MIN_DRAWN_FALSE_ALARMS = 0.01;

const getMetricInterval = (columns, row, name) => parseInterval(row.cells[columns.findIndex(column => column.name === name)]);
const buildDetectionSection = (env, sweepPoint) => (env.detectors ? buildDetectorCurves(env.detectors) : buildAlarmChart(sweepPoint));

function buildDetectorCurves({ agent, matched_rate: matchedRate, columns, rows }) {
  // Each detector has a colour, and each model a line style. The last model's lines are solid.
  const detectors = getUniqueValues(rows.map(row => row.detector)), models = getUniqueValues(rows.map(row => row.model)).reverse();
  const series = getUniqueValues(rows.map(row => row.estimator)).map(name => {
    const { detector, model } = rows.find(row => row.estimator === name);
    return { name, colour: COLOURS[detectors.indexOf(detector) % COLOURS.length], dash: DASHES[models.indexOf(model) % DASHES.length] };
  });
  const getValue = (row, name) => getMetricInterval(columns, row, name)[0];
  const createCurveChart = (userRows, { name, heading, decimals }) => createLineChart(series,
    line => userRows.filter(row => row.estimator === line.name).map(row => ({
      x: Math.max(getValue(row, FALSE_ALARMS), MIN_DRAWN_FALSE_ALARMS),
      y: [getValue(row, name)],
      title: `${formatNumber(getValue(row, name), decimals)} at ${formatNumber(getValue(row, FALSE_ALARMS), 2)} false alarms`,
      isMarked: row.point === "own",
    })),
    { x: { title: "False alarms in 100 steps", minLogRatio: 2, including: [0.1, 1] },
      y: { title: heading, including: name.endsWith("percent") ? [0, 100] : [0] } });
  const createPointTable = (title, pointRows) => pointRows.length > 0 && html("details", {}, html("summary", {}, title),
    createSortableTable(title,
      [makeNameColumn("Estimator", row => row.estimator), makeNumberColumn("Threshold", row => row.threshold, 3), ...makeMetricColumns(columns)],
      pointRows.sort((a, b) => compareKeys(getValue(a, DETECTED), getValue(b, DETECTED), -1))));

  const users = getUniqueValues(rows.map(row => row.user));
  const [menu, container] = createSwitcher("User", users, index => {
    const userRows = rows.filter(row => row.user === users[index])
      .sort((a, b) => getValue(a, FALSE_ALARMS) - getValue(b, FALSE_ALARMS) || getValue(a, DETECTED) - getValue(b, DETECTED));
    const charts = columns.filter(column => CURVE_METRICS.includes(column.name)).map(column => createCurveChart(userRows, column));
    return [
      createChartsWithLegend(series, charts),
      createPointTable("At their default thresholds", userRows.filter(row => row.point === "own")),
      createPointTable(`Calibrated to ${matchedRate}`, userRows.filter(row => row.point === "matched")),
    ];
  }, Math.max(users.indexOf("all"), 0));
  return [
    createNote(`Each estimator's threshold is swept on the same episodes, under the agent ${agent}. A dot marks its default threshold. `,
      `Rates under ${MIN_DRAWN_FALSE_ALARMS} are drawn at ${MIN_DRAWN_FALSE_ALARMS}. Select a name to highlight its curves.`),
    createControls(menu), container,
  ];
}

function buildAlarmChart({ tables }) {
  const { columns, rows = [] } = tables.find(table => table.columns.some(column => column.name === FALSE_ALARMS)) ?? {};
  // Omit the agents without a detector, which raise neither true nor false alarms.
  const points = rows
    .map(row => ({ name: row.agent, x: getMetricInterval(columns, row, FALSE_ALARMS), y: getMetricInterval(columns, row, DETECTED), className: "best" }))
    .filter(point => point.x[0] + point.y[0] > 0);
  return points.length > 0 && [
    createNote("The alarms of each agent that raised any, in that agent's episodes and over all users. The upper left is best."),
    createScatterChart(points, { x: { title: "False alarms in 100 steps", including: [0] }, y: { title: "Changes detected %", including: [0, 100] } }),
  ];
}
